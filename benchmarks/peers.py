"""The torch script that tensorckpt replaces, tuned: mapped files, cache-sized blocks, a thread for each core.

It sums in float32 and does not look for NaN, so it does less than tensorckpt does.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from harness import CORES
from safetensors.torch import load_file

BLOCK_ELEMENTS = 1 << 17
TASK_SIZE = 1 << 24
Item = TypeVar("Item")
Output = TypeVar("Output")


def map_parallel(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    with ThreadPoolExecutor(CORES, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        return list(pool.map(function, items))


def load_mapped(directory: Path) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for file in sorted(directory.iterdir()):
        if file.suffix == ".safetensors":
            tensors |= load_file(file)
        elif file.suffix not in (".json", ".sig"):
            tensors |= torch.load(file, mmap=True, weights_only=True)
    return tensors


@dataclass
class Matrix:
    """A tensor as blocks of rows, so that one that is transposed or dequantized need never be held whole."""

    height: int
    block_rows: int
    rows: Callable[[slice], torch.Tensor]

    @staticmethod
    def of(tensor: "torch.Tensor | Matrix") -> "Matrix":
        if isinstance(tensor, Matrix):
            return tensor
        rows = torch.atleast_1d(tensor)
        return Matrix(len(rows), max(1, BLOCK_ELEMENTS * len(rows) // rows.numel()), rows.__getitem__)


Side = Mapping[str, torch.Tensor | Matrix]
Load = Callable[[Path], Side]


def iterate_blocks(side: torch.Tensor | Matrix, starts: range) -> Iterable[torch.Tensor]:
    """Yields flat blocks. A contiguous tensor is split in one call, since each call into torch blocks other threads."""
    if isinstance(side, torch.Tensor) and side.is_contiguous():
        rows = torch.atleast_1d(side)[starts.start : starts.stop]
        return iter(rows.view(-1).split(starts.step * rows[0].numel()))
    get_rows = Matrix.of(side).rows
    return (get_rows(slice(start, start + starts.step)).reshape(-1) for start in starts)


def compute_norms(sides: list[Side], sum_squares: Callable[..., float]) -> dict[str, float]:
    """Splits large tensors into tasks to balance the cores. The last of `sides` determines the block size."""

    def run_task(task: tuple[str, range]) -> float:
        name, starts = task
        block_groups = zip(*(iterate_blocks(side[name], starts) for side in sides), strict=True)
        return sum(sum_squares(*(block.float() for block in item)) for item in block_groups)

    tasks = []
    for name in sides[0]:
        last = Matrix.of(sides[-1][name])
        starts, count = range(0, last.height, last.block_rows), TASK_SIZE // BLOCK_ELEMENTS
        tasks += [(name, starts[i : i + count]) for i in range(0, len(starts), count)]
    totals = dict.fromkeys(sides[0], 0.0)
    for (name, _), total in zip(tasks, map_parallel(run_task, tasks), strict=True):
        totals[name] += total
    return {name: math.sqrt(total) for name, total in totals.items()}


def compute_stats(directory: Path, load: Load = load_mapped) -> dict[str, float]:
    """Computes the statistics of an audit, and returns each tensor's norm."""

    def compute_block_stats(x: torch.Tensor) -> float:
        return float((x.aminmax(), x.count_nonzero(), x.sum(), x.dot(x))[-1])

    return compute_norms([load(directory)], compute_block_stats)


def compute_diff_metrics(b: torch.Tensor, x: torch.Tensor) -> float:
    d = x - b
    return float((d.count_nonzero(), d.aminmax(), x.dot(x), b.dot(b), x.dot(b), d.dot(d))[-1])


def compute_diff(base: Path, tuned: Path, load: Load = load_mapped, load_base: Load | None = None) -> dict[str, float]:
    """Computes the metrics of a diff, and returns the norm of each difference."""
    return compute_norms([(load_base or load)(base), load(tuned)], compute_diff_metrics)


def read_all_bytes(*directories: Path) -> None:
    """The lower bound: copies every byte once from the page cache into a reused buffer."""

    def read_range(task: tuple[Path, int]) -> None:
        buffer = bytearray(1 << 18)
        with task[0].open("rb", buffering=0) as file:
            for position in range(task[1], task[1] + TASK_SIZE, len(buffer)):
                if not os.preadv(file.fileno(), [buffer], position):
                    break

    files = [file for directory in directories for file in directory.rglob("*") if file.is_file()]
    map_parallel(read_range, [(file, start) for file in files for start in range(0, file.stat().st_size, TASK_SIZE)])


def norms_match(ours: object, baseline: object) -> bool:
    assert isinstance(ours, dict) and isinstance(baseline, dict)
    return ours.keys() == baseline.keys() and all(
        math.isclose(ours[name], baseline[name], rel_tol=2e-3) for name in ours
    )
