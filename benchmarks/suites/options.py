"""The options of stats and diff, each beside a torch script that does the same."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any

import gguf
import models
import peers
import torch
import weights
from harness import Bench
from peers import Matrix
from safetensors.torch import save_file
from table import (
    BOTH_SIDES,
    Job,
    collect_by_name,
    create_cases,
    create_torch_diff_peer,
    create_torch_stats_peer,
    run_diff,
    run_stats,
)
from weights import LARGE, MEDIUM, Tensors

BINS = 64
QUANTILES = (0.01, 0.5, 0.99)
SCALE_BLOCK = 128
HEADS = 9
BFLOAT16_VALUES = torch.arange(-(1 << 15), 1 << 15).short().view(torch.bfloat16).float().nan_to_num()
BFLOAT16_ORDER = BFLOAT16_VALUES.argsort()


def run_stats_with_extra(extra: Callable[[torch.Tensor], object], _: Bench, directory: Path) -> dict[str, object]:
    """Computes the basic statistics, then `extra` for each tensor, largest first."""
    peers.compute_stats(directory / "base")
    tensors = sorted(peers.load_mapped(directory / "base").items(), key=lambda entry: -entry[1].numel())
    return dict(peers.map_parallel(lambda entry: (entry[0], extra(entry[1])), tensors))


def compute_sha256(tensor: torch.Tensor) -> str:
    return hashlib.sha256(tensor.view(torch.uint8).numpy()).hexdigest()


def count_bit_patterns(tensor: torch.Tensor) -> torch.Tensor:
    """Counts each bit pattern. For 16 bits this is faster than sorting or torch.histc."""
    blocks = tensor.view(torch.int16).view(-1).split(8 * peers.BLOCK_ELEMENTS)
    return sum(torch.bincount(block.int().add_(1 << 15), minlength=1 << 16) for block in blocks)


def compute_histogram(tensor: torch.Tensor) -> list[float]:
    result = count_bit_patterns(tensor)
    values = BFLOAT16_VALUES[result > 0].double()
    return list(torch.histogram(values, BINS, weight=result[result > 0].double()).hist.tolist())


def compute_quantiles(tensor: torch.Tensor) -> list[float]:
    ranks = torch.tensor(QUANTILES, dtype=torch.float64) * (tensor.numel() - 1)
    cumulative_counts = count_bit_patterns(tensor)[BFLOAT16_ORDER].cumsum(0)
    low, high = (
        BFLOAT16_VALUES[BFLOAT16_ORDER[torch.searchsorted(cumulative_counts, rank.long(), right=True)]]
        for rank in (ranks.floor(), ranks.ceil())
    )
    return list(low.lerp(high, ranks.frac().float()).tolist())


def compute_singular_values(tensor: torch.Tensor) -> list[float] | None:
    if tensor.dim() < 2:
        return None
    tall = tensor.float() if len(tensor) > tensor.shape[1] else tensor.float().T
    return list(torch.linalg.eigvalsh(tall.T @ tall)[-8:].flip(0).sqrt().tolist())


def lists_match(ours: Any, baseline: Any) -> bool:
    """Allows 1% of the largest value, since a value at a bin edge may fall into either bin."""
    return ours.keys() == baseline.keys() and all(
        math.isclose(a, b, abs_tol=max(result) / 100)
        for name, result in ours.items()
        for a, b in zip(result or [], baseline[name] or [], strict=True)
    )


def create_mapping_loader(transform: Callable[[torch.Tensor], torch.Tensor | Matrix]) -> peers.Load:
    return lambda side: {name: transform(tensor) for name, tensor in peers.load_mapped(side).items()}


def cast_to_float16(tensor: torch.Tensor) -> Matrix:
    matrix = Matrix.of(tensor)
    return replace(matrix, rows=lambda rows: matrix.rows(rows).half())


def diff_with_tolerance(_: Bench, directory: Path) -> dict[str, float]:
    def compute_metrics(b: torch.Tensor, x: torch.Tensor) -> float:
        (x - b).abs_().gt_(b.abs().mul_(1e-2).add_(1e-5)).sum()
        return peers.compute_diff_metrics(b, x)

    return peers.compute_norms([peers.load_mapped(directory / side) for side in BOTH_SIDES], compute_metrics)


def save_transposed(tensors: Tensors, directory: Path) -> None:
    save_file({name: tensor.t().contiguous() for name, tensor in tensors.items()}, directory / "model.safetensors")


def save_quantized(dtype: torch.dtype, tensors: Tensors, directory: Path) -> None:
    """FP8 with a scale for each square block, or int8 with one for each row."""
    for name, tensor in list(tensors.items()):
        if tensor.dim() == 2:
            grid = [len(tensor), 1] if dtype == torch.int8 else [math.ceil(n / SCALE_BLOCK) for n in tensor.shape]
            tensors[f"{name}_scale"] = 1e-3 + 1e-5 * torch.rand(grid)
            tensors[name] = (tensor.float() * 1e3).to(dtype)
    save_file(tensors, directory / "model.safetensors")


def load_dequantized(side: Path) -> peers.Side:
    def apply_scales(codes: torch.Tensor, scales: torch.Tensor) -> Matrix:
        matrix = Matrix.of(codes)
        if codes.dtype == torch.int8:
            return replace(matrix, rows=lambda rows: codes[rows].float().mul_(scales[rows]))
        wide = scales.repeat_interleave(SCALE_BLOCK, 1)[:, : codes.shape[1]]
        block_rows = min(SCALE_BLOCK, 1 << round(math.log2(matrix.block_rows)))
        return Matrix(len(codes), block_rows, lambda rows: codes[rows].float().mul_(wide[rows.start // SCALE_BLOCK]))

    stored = peers.load_mapped(side)
    return {
        name: apply_scales(tensor, stored[f"{name}_scale"]) if tensor.dim() == 2 else tensor
        for name, tensor in stored.items()
        if not name.endswith("_scale")
    }


def swap_halves(tensor: torch.Tensor, *split: int) -> torch.Tensor:
    return tensor.unflatten(0, (HEADS, *split)).transpose(1, 2).flatten(0, 2)


def save_llama(tensors: Tensors, file: Path) -> None:
    """Every matrix is saved as a layer's q_proj, since names=hf has to put the rows of those back in order."""
    matrices = [tensor for tensor in tensors.values() if tensor.dim() == 2 and len(tensor) % (2 * HEADS) == 0]
    if file.parent.name == "base":
        save_file({f"model.layers.{i}.self_attn.q_proj.weight": item for i, item in enumerate(matrices)}, file)
        return
    writer = gguf.GGUFWriter(file.with_suffix(".gguf"), "llama")
    writer.add_head_count(HEADS)
    for i, item in enumerate(matrices):
        writer.add_tensor(f"blk.{i}.attn_q.weight", swap_halves(item, 2, -1).half().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load_with_hf_names(side: Path) -> peers.Side:
    def restore_row_order(stored: torch.Tensor) -> Matrix:
        order = swap_halves(torch.arange(len(stored)), -1, 2)
        return replace(Matrix.of(stored), rows=lambda rows: stored.index_select(0, order[rows]))

    return {
        f"model.layers.{tensor.name.split('.')[1]}.self_attn.q_proj.weight": restore_row_order(
            torch.from_numpy(tensor.data)
        )
        for tensor in gguf.GGUFReader(side / "model.gguf", "c").tensors
    }


def save_steps(tensors: Tensors, file: Path) -> None:
    """`base` is steps 1 and 3 of the run, and `tuned` steps 2 and 4."""
    for step in (1, 3) if file.parent.name == "base" else (2, 4):
        directory = file.parent.parent / f"run/step-{step}"
        directory.mkdir(parents=True, exist_ok=True)
        save_file(tensors, directory / file.name)


def diff_consecutive_steps(_: Bench, directory: Path) -> dict[str, float]:
    steps = [peers.load_mapped(step) for step in sorted((directory / "run").iterdir())]
    return [peers.compute_norms([*steps[i : i + 2]], peers.compute_diff_metrics) for i in range(len(steps) - 1)][-1]


def create_extra_column_job(column: str, peer: Callable[[torch.Tensor], object], **option: Any) -> Job:
    return Job(
        f"stats with {column}",
        MEDIUM if column == "singular_values" else LARGE,
        partial(run_stats, column=column, **option),
        {"torch": partial(run_stats_with_extra, peer)},
        results_match=eq if column == "sha256" else lists_match,
    )


def create_transformed_diff_job(label: str, save: models.Save, load: peers.Load, **options: Any) -> Job:
    """A bfloat16 base against a side that is stored in another way."""
    peer = create_torch_diff_peer(load, peers.load_mapped)
    return Job(
        f"diff with {label}",
        weights.create_pair_input(label, 1, save=save),
        partial(run_diff, **options),
        peer,
        2,
        BOTH_SIDES,
    )


JOBS = [
    create_extra_column_job("sha256", compute_sha256, sha256=True),
    create_extra_column_job("histogram", compute_histogram, histogram=BINS),
    create_extra_column_job("quantiles", compute_quantiles, quantiles=",".join(map(str, QUANTILES))),
    create_extra_column_job("singular_values", compute_singular_values, singularValues=8),
    Job(
        "stats with cast",
        LARGE,
        partial(run_stats, cast="float16"),
        create_torch_stats_peer(create_mapping_loader(cast_to_float16)),
    ),
    Job(
        "diff with rtol and atol",
        LARGE,
        partial(run_diff, rtol=1e-2, atol=1e-5),
        {"torch": diff_with_tolerance},
        2,
        BOTH_SIDES,
    ),
    create_transformed_diff_job(
        "transpose", weights.create_pair_saver(save_transposed), create_mapping_loader(torch.t), transpose="weight"
    ),
    create_transformed_diff_job(
        "FP8 block scales", weights.create_pair_saver(partial(save_quantized, torch.float8_e4m3fn)), load_dequantized
    ),
    create_transformed_diff_job(
        "int8 row scales", weights.create_pair_saver(partial(save_quantized, torch.int8)), load_dequantized
    ),
    create_transformed_diff_job("hf names of a GGUF", save_llama, load_with_hf_names, names="hf"),
    Job(
        "diff with consecutive",
        weights.create_pair_input("run", 0.5, save=save_steps),
        lambda bench, rows: collect_by_name(bench, rows / "run", "l2_diff", view="diff", consecutive=True),
        {"torch": diff_consecutive_steps},
        reads=("run",),
    ),
]
generate_cases = partial(create_cases, JOBS)
