"""`data` read out as rows: plain tensors beside Spark's binaryFile, and strided ones beside torch."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import eq
from pathlib import Path

import peers
import torch
import weights
from harness import CORES, Bench
from pyspark.sql import DataFrame
from table import Input, Job, create_cases


def generate_tensor(*shape: int) -> torch.Tensor:
    count = torch.Size(shape).numel()
    return torch.randn(1_000_003).repeat(count // 1_000_003 + 1)[:count].reshape(shape)


def generate_conv_weights(bench: Bench) -> weights.Tensors:
    """The 3 x 3 weights of a diffusion model's U-Net, 1 GB in all."""
    widths = [320] * bench.scale_count(12) + [640] * bench.scale_count(12) + [1280] * bench.scale_count(14)
    return {
        f"conv{i}": generate_tensor(n, n, 3, 3).contiguous(memory_format=torch.channels_last)
        for i, n in enumerate(widths)
    }


def generate_linear_weights(bench: Bench) -> weights.Tensors:
    return {
        name: generate_tensor(*shape).half().t()
        for name, shape in weights.get_shapes_for_size(bench, 1, torch.float16).items()
    }


LAYOUTS: dict[str, Callable[[Bench], weights.Tensors]] = {
    "transposed float32, 1 GiB": lambda bench: {"w": generate_tensor(16384, bench.scale_count(16384)).t()},
    "transposed bfloat16, 1 GiB": lambda bench: {"w": generate_tensor(bench.scale_count(131072), 4096).bfloat16().t()},
    "channels_last float32, 1 GB": generate_conv_weights,
    "a transposed float16 model, 1 GB": generate_linear_weights,
}


def sum_lengths(frame: DataFrame, column: str = "data") -> int:
    """Every byte is put in a cell, which an expression then takes as it is."""
    return sum(row[0] for row in frame.selectExpr(f"length({column})").collect())


def write_to_noop(frame: DataFrame) -> None:
    """Spark copies each cell into a row of its own layout, as it does before a shuffle, a write or a collect."""
    frame.write.format("noop").mode("append").save()


def make_contiguous(_: Bench, directory: Path) -> int:
    torch.set_num_threads(CORES)
    return sum(tensor.contiguous().nbytes for tensor in peers.load_mapped(directory).values())


def create_strided_job(label: str, make: Callable[[Bench], weights.Tensors]) -> Job:
    return Job(
        f"contiguous, {label}",
        Input(label, lambda bench, directory: torch.save(make(bench), directory / "model.pt")),
        lambda bench, directory: sum_lengths(bench.load(directory, view="chunks", chunkBytes="8m")),
        {"torch": make_contiguous},
        1,
        (".",),
        eq,
    )


def save_file_per_tensor(bench: Bench, directory: Path) -> None:
    """binaryFile makes a row of each file, so it gets the same bytes as a file for each tensor."""
    tensors = {
        name: generate_tensor(*shape).half()
        for name, shape in weights.get_encoder_shapes(bench.scale_count(64), 20_011).items()
    }
    for part in "base", "loose":
        (directory / part).mkdir(exist_ok=True)
    torch.save(tensors, directory / "base/model.pt")
    for name, tensor in tensors.items():
        tensor.numpy().tofile(directory / "loose" / name)


def read_binary_files(bench: Bench, directory: Path) -> DataFrame:
    return bench.spark.read.format("binaryFile").load(str(directory / "loose"))


def create_plain_jobs(view: str, **options: str) -> Iterator[Job]:
    def load_rows(bench: Bench, directory: Path) -> DataFrame:
        return bench.load(directory / "base", view=view, **options)

    job = partial(Job, input=Input("loose-tensors", save_file_per_tensor), target=1, results_match=eq)
    yield job(
        f"{view}, into an expression",
        ours=lambda bench, directory: sum_lengths(load_rows(bench, directory)),
        peers={"binaryFile": lambda bench, directory: sum_lengths(read_binary_files(bench, directory), "content")},
    )
    yield job(
        f"{view}, as whole Spark rows",
        ours=lambda bench, directory: write_to_noop(load_rows(bench, directory)),
        peers={"binaryFile": lambda bench, directory: write_to_noop(read_binary_files(bench, directory))},
    )


JOBS = [
    *(create_strided_job(*layout) for layout in LAYOUTS.items()),
    *create_plain_jobs("tensors"),
    *create_plain_jobs("chunks", chunkBytes="4m"),
]
generate_cases = partial(create_cases, JOBS)
