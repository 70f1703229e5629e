"""stats on quantized GGUF beside the gguf package, and a diff against bfloat16 beside a bfloat16 diff."""

import math
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import gguf
import models
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from harness import CORES, Bench
from table import Input, Job, collect_by_name, create_cases, run_diff

SCALE_OFFSETS = {Type.Q4_K: (0, 2), Type.Q6_K: (208,)}
LAYERS_PER_GIGABYTE = {Type.Q4_K: 34, Type.Q6_K: 22, Type.Q8_0: 16}
PEER_STEP = 1 << 17
"""Elements dequantized at a time, so that NumPy's temporaries stay in the cache."""


def generate_blocks(kind: Type, count: int = 100_003) -> np.ndarray:
    """Quantized normal weights; for the k-quants, which the package cannot make, random blocks with ordinary scales."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(0)
    if kind not in SCALE_OFFSETS:
        return gguf.quantize(0.02 * random.standard_normal((count, elements), dtype=np.float32), kind)
    blocks = random.integers(0, 256, (count, size), dtype=np.uint8)
    for offset in SCALE_OFFSETS[kind]:
        blocks[:, offset : offset + 2] = random.uniform(1e-5, 1e-4, (count, 1)).astype("<f2").view(np.uint8)
    return blocks


def write_gguf(directory: Path, shapes: models.Shapes, kind: Type) -> None:
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = generate_blocks(kind)
    writer = gguf.GGUFWriter(directory / "model.gguf", "llama")
    for name, shape in shapes.items():
        stored = np.resize(blocks, (*shape[:-1], shape[-1] // elements * size))
        writer.add_tensor(name, stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def compute_partial_stats(path: Path, worker: int) -> list[tuple[str, tuple[float, ...]]]:
    """Squares, sum, minimum, maximum and non-zeros of this worker's blocks. A NaN would show in the sums."""
    results = []
    for tensor in gguf.GGUFReader(path).tensors:
        elements, size = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
        stored, step = np.asarray(tensor.data).reshape(-1), PEER_STEP // elements * size
        for start in range(worker * step, len(stored), CORES * step):
            x = gguf.dequantize(stored[start : start + step], tensor.tensor_type)
            statistics = (np.einsum("i,i", x, x), x.sum(), x.min(), x.max(), np.count_nonzero(x != 0))
            results.append((tensor.name, tuple(map(float, statistics))))
    return results


def compute_numpy_stats(path: Path) -> dict[str, float]:
    squares: dict[str, float] = defaultdict(float)
    with ProcessPoolExecutor(CORES) as pool:
        for worker_results in pool.map(partial(compute_partial_stats, path), range(CORES)):
            for name, statistics in worker_results:
                squares[name] += statistics[0]
    return {name: math.sqrt(total) for name, total in squares.items()}


def get_diff_shapes(bench: Bench) -> models.Shapes:
    return models.get_decoder_shapes(bench.scale_count(8), vocabulary=bench.scale_count(32000))


BFLOAT16_PAIR = Input(
    "gguf-bfloat16", lambda bench, directory: models.write_pair(directory, get_diff_shapes(bench), torch.bfloat16)
)


def diff_against_bfloat16(bench: Bench, directory: Path) -> dict[str, object]:
    return collect_by_name(bench, directory, "l2_diff", view="diff", base=BFLOAT16_PAIR.get_directory(bench) / "base")


def create_jobs(kind: Type, layers: int) -> Iterator[Job]:
    def write_large(bench: Bench, directory: Path) -> None:
        write_gguf(
            directory, models.get_decoder_shapes(bench.scale_count(layers), vocabulary=bench.scale_count(151936)), kind
        )

    label = kind.name.lower()
    yield Job(
        f"stats, GGUF {label}, 1 GB",
        Input(f"gguf-{label}", write_large),
        lambda bench, directory: collect_by_name(bench, directory, "l2_norm", view="stats"),
        {"gguf and NumPy": lambda _, directory: compute_numpy_stats(directory / "model.gguf")},
        4,
        (".",),
    )
    yield Job(
        f"diff, GGUF {label} against bfloat16",
        Input(f"gguf-{label}-diff", lambda bench, directory: write_gguf(directory, get_diff_shapes(bench), kind)),
        diff_against_bfloat16,
        {"our bfloat16 diff": lambda bench, _: run_diff(bench, BFLOAT16_PAIR.get_directory(bench))},
        0.5,
        reads=(),
        results_match=None,
        extra_inputs=(BFLOAT16_PAIR,),
    )


generate_cases = partial(create_cases, [job for entry in LAYERS_PER_GIGABYTE.items() for job in create_jobs(*entry)])
