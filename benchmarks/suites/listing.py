"""The views and options that read headers alone, beside each format's own library."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from operator import eq
from pathlib import Path

import models
import onnx
import torch
from containers import save_onnx
from harness import Bench, Case
from safetensors import safe_open
from safetensors.torch import save_file
from table import Input, Job, JobAction, create_cases

Listing = dict[str, tuple[int, ...]]
MAX_READ_FRACTION = 0.01


def write_onnx(bench: Bench, directory: Path) -> None:
    shapes = models.get_decoder_shapes(bench.scale_count(28), 1024, 3328, bench.scale_count(32000))
    save_onnx({name: torch.full(shape, 0.5) for name, shape in shapes.items()}, directory / "model.onnx")


def write_experts(bench: Bench, directory: Path) -> None:
    """32 shards of 1,536 tensors each."""
    shards = bench.scale_count(32)
    for shard in range(shards):
        names = (f"layers.{2 * shard}.experts.{expert}.w{part}" for expert in range(512) for part in range(3))
        file = directory / f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        save_file({name: torch.ones(24, 40) for name in names}, file, {"format": "pt"})


def list_tensors(bench: Bench, directory: Path, **options: object) -> Listing:
    return {name: tuple(shape) for name, shape in bench.load(directory, **options).select("name", "shape").collect()}


def get_bytes_read(bench: Bench) -> int:
    """Returns the bytes that the whole JVM has read, including classes and sockets. Linux only."""
    pid = bench.spark.sparkContext._jvm.java.lang.ProcessHandle.current().pid()
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


def check_read_fraction(bench: Bench, directory: Path) -> None:
    list_tensors(bench, directory)
    before = get_bytes_read(bench)
    list_tensors(bench, directory)
    fraction = (get_bytes_read(bench) - before) / (directory / "model.onnx").stat().st_size
    print(f"listing read {fraction:.3%} of the ONNX file", file=sys.stderr)
    if fraction > MAX_READ_FRACTION:
        raise AssertionError(f"listing read {fraction:.3%} of the file; the limit is {MAX_READ_FRACTION:.0%}")


def list_onnx_tensors(_: Bench, directory: Path) -> Listing:
    return {tensor.name: tuple(tensor.dims) for tensor in onnx.load(directory / "model.onnx").graph.initializer}


def open_shards(directory: Path) -> list[safe_open]:
    return [safe_open(file, "np") for file in sorted(directory.iterdir())]


def read_shapes(_: Bench, directory: Path, rename: Callable[[str], str] = str) -> Listing:
    return {
        rename(name): tuple(file.get_slice(name).get_shape())
        for file in open_shards(directory)
        for name in file.offset_keys()
    }


def count_tree_nodes(bench: Bench, directory: Path) -> dict[str, int]:
    descendant_counts: Counter[str] = Counter()
    for name in read_shapes(bench, directory):
        keys = name.split(".")
        descendant_counts.update(".".join(keys[:depth]) for depth in range(len(keys) + 1))
    return {path: count for path, count in descendant_counts.items() if path.count(".") < 2}


def remap_name(name: str) -> str:
    return re.sub(r"^layers\.(\d+)\.experts", lambda match: f"h.{int(match[1]) // 2}.e", name)


def collect_column(view: str, name: str, bench: Bench, directory: Path) -> list[object]:
    return [row[name] for row in bench.load(directory, view=view).collect()]


def create_experts_job(label: str, ours: JobAction, peer: JobAction) -> Job:
    return Job(f"{label}, 49,000 tensors", Input("experts", write_experts), ours, {"safetensors": peer}, 0, (), eq)


ONNX = Input("onnx-raw", write_onnx)
ONNX_JOB = Job("list, ONNX, 1.5 GB", ONNX, list_tensors, {"onnx.load": list_onnx_tensors}, 10, (), eq)
JOBS = [
    create_experts_job("list", list_tensors, read_shapes),
    create_experts_job(
        "list with remap and renumber",
        partial(list_tensors, remap=r"^layers\.(\d+)\.experts => h.$1.e", renumber=True),
        partial(read_shapes, rename=remap_name),
    ),
    create_experts_job(
        "tree",
        lambda bench, directory: dict(
            bench.load(directory, view="tree").where("depth <= 2").select("path", "tensors").collect()
        ),
        count_tree_nodes,
    ),
    create_experts_job(
        "files",
        partial(collect_column, "files", "tensors"),
        lambda _, directory: [len(item.keys()) for item in open_shards(directory)],
    ),
    create_experts_job(
        "metadata",
        partial(collect_column, "metadata", "value"),
        lambda _, directory: [item.metadata()["format"] for item in open_shards(directory)],
    ),
]


def generate_cases(bench: Bench) -> Iterator[Case]:
    for case in create_cases([ONNX_JOB], bench):
        check_read_fraction(bench, ONNX.get_directory(bench))
        yield case
    yield from create_cases(JOBS, bench)
