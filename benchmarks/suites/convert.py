"""The writer: a PyTorch .bin to safetensors and to Paddle, beside torch.load(mmap=True) plus a plain save."""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import models
import peers
import torch
from containers import save_paddle_variables
from harness import CORES, Bench, Case
from safetensors.torch import save_file
from table import collect_by_name


def make_base(bench: Bench, directory: Path) -> None:
    shapes = models.get_decoder_shapes(bench.scale_count(21), vocabulary=bench.scale_count(151936))
    models.write_pair(directory, shapes, torch.bfloat16, torch.save, "pytorch_model.bin")
    shutil.rmtree(directory / "tuned")


def convert_streaming(
    bench: Bench, source: Path, out: Path, output_format: str = "safetensors", **options: str
) -> Path:
    bench.load(source, **options).write.format("tensorckpt").option("format", output_format).save(str(out))
    return out


def convert_with_query(bench: Bench, source: Path, out: Path) -> Path:
    """Rows that a query has changed are first written to staging files."""
    chunks = bench.load(source, view="chunks", chunkBytes="8m")
    cast = chunks.selectExpr("name", "offset", "tensor_shape", "tensor_cast(struct(dtype, shape, data), 'float16') t")
    cast.select("name", "offset", "tensor_shape", "t.*").write.format("tensorckpt").save(str(out))
    return out


def convert_with_torch(dtype: torch.dtype, save: models.Save, source: Path, out: Path) -> Path:
    out.mkdir(parents=True)
    torch.set_num_threads(CORES)
    save({name: tensor.to(dtype) for name, tensor in peers.load_mapped(source).items()}, out / "model.safetensors")
    return out


def write_raw_bytes(size: int, out: Path) -> None:
    """Writes `size` bytes from one small buffer on all cores. Like the other actions, it does not sync."""
    block = bytes(range(256)) * 1024

    def write(core: int) -> None:
        with open(out / str(core), "wb", buffering=0) as file:
            for _ in range(size // CORES // len(block)):
                file.write(block)

    out.mkdir(parents=True)
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(write, range(CORES)))


def tensors_match(bench: Bench, *directories: object) -> bool:
    ours, baseline = (
        collect_by_name(bench, str(directory), "sha256", view="stats", sha256=True) for directory in directories
    )
    return ours == baseline


JOBS: dict[str, tuple[Callable[..., Path], torch.dtype, models.Save, float]] = {
    "as it is": (convert_streaming, torch.bfloat16, save_file, 1),
    "to float16": (partial(convert_streaming, cast="float16"), torch.float16, save_file, 2),
    "to float16 by a query": (convert_with_query, torch.float16, save_file, 1),
    "to Paddle in float32": (
        partial(convert_streaming, output_format="paddle", cast="float32"),
        torch.float32,
        save_paddle_variables,
        1,
    ),
}


def generate_cases(bench: Bench) -> Iterator[Case]:
    out = bench.directory / "converted"
    clear = partial(shutil.rmtree, out, ignore_errors=True)
    for label, (ours, dtype, save, target) in JOBS.items():
        name = f"convert a 2.4 GB .bin, {label}"
        if bench.is_selected(name):
            source = bench.get_or_create_input("bfloat16-bin-2.4-GB", partial(make_base, bench)) / "base"
            size = sum(tensor.numel() for tensor in peers.load_mapped(source).values()) * dtype.itemsize
            clear()
            yield Case(
                name,
                partial(ours, bench, source, out / "ours"),
                {"torch": partial(convert_with_torch, dtype, save, source, out / "torch")},
                target,
                limit=partial(write_raw_bytes, size, out / "limit"),
                results_match=partial(tensors_match, bench),
                reset=clear,
            )
            clear()
