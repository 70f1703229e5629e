"""Times very many tensors and one huge tensor in a 1 GB heap.

python benchmarks/scale.py DIRECTORY {tensors,checkpoints,huge} [--cores N] [--runs N]
"""

import argparse
import gc
import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import CORES, Bench

HUGE_BYTES = 8 << 30
SMALL_BYTES = 64


def encode_header(tensors: int, bytes_per_tensor: int) -> bytes:
    entries = {
        f"model.layers.{i // 1000}.mlp.experts.{i % 1000}.weight": {
            "dtype": "BF16",
            "shape": [bytes_per_tensor // 16, 8],
            "data_offsets": [i * bytes_per_tensor, (i + 1) * bytes_per_tensor],
        }
        for i in range(tensors)
    }
    text = json.dumps(entries, separators=(",", ":")).encode()
    return len(text).to_bytes(8, "little") + text


def write_small(checkpoints: int, tensors: int, directory: Path) -> None:
    content = encode_header(tensors, SMALL_BYTES) + b"\x80\x3f\x00\x40" * (tensors * SMALL_BYTES // 4)
    for step in range(checkpoints):
        (directory / f"step-{step}.safetensors").write_bytes(content)


def write_huge(directory: Path) -> None:
    """Sparse files: zeros, but for a value in every 4 KiB of the first MiB."""
    for name, value in (("a", b"\x80\x3f"), ("b", b"\x00\x40")):
        start, path = encode_header(1, HUGE_BYTES), directory / f"{name}.safetensors"
        path.write_bytes(start + value.ljust(4096, b"\0") * 256)
        os.truncate(path, len(start) + HUGE_BYTES)


def time_action(label: str, runs: int, action: Callable[[], object], expected: object) -> None:
    seconds = []
    for _ in range(runs):
        # PySpark's objects form cycles, and each keeps its plan alive in the JVM.
        gc.collect()
        start = time.perf_counter()
        actual = action()
        seconds.append(f"{time.perf_counter() - start:.2f}")
        if actual != expected:
            raise AssertionError(f"{label}: expected {expected}, got {actual}")
    print(f"{label}: {', '.join(seconds)} s", flush=True)


def sum_column(bench: Bench, path: Path, column: str, **options: object) -> object:
    # These cases measure the driver, so it plans any number of checkpoints.
    return bench.load(path, parallelPlanningThreshold=1 << 30, **options).selectExpr(f"sum({column})").collect()[0][0]


def time_many_tensors(bench: Bench, sizes: list[tuple[int, int]], runs: int) -> None:
    for checkpoints, tensors in sizes:
        label = f"{checkpoints}x{tensors}"
        directory = bench.get_or_create_input(label, partial(write_small, checkpoints, tensors))
        count = checkpoints * tensors
        time_action(f"{label} listed", runs, partial(sum_column, bench, directory, "nbytes"), count * SMALL_BYTES)
        time_action(f"{label} audited", runs, partial(sum_column, bench, directory, "mean", view="stats"), count * 1.5)


def time_huge_tensor(bench: Bench, runs: int) -> None:
    base, path = sorted(bench.get_or_create_input("huge", write_huge).iterdir())
    time_action("8 GiB stats", runs, partial(sum_column, bench, path, "zeros", view="stats"), HUGE_BYTES // 2 - 256)
    time_action("8 GiB diff", runs, partial(sum_column, bench, path, "changed", view="diff", base=base), 256)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("case", choices=["tensors", "checkpoints", "huge"])
    parser.add_argument("--cores", type=int, default=CORES)
    parser.add_argument("--runs", type=int, default=2)
    args = parser.parse_args()
    bench = Bench(args.directory, conf={"spark.master": f"local[{args.cores}]"})
    if args.case == "huge":
        time_huge_tensor(bench, args.runs)
    else:
        time_many_tensors(
            bench, [(1, 50_000), (1, 500_000)] if args.case == "tensors" else [(20, 5000), (200, 5000)], args.runs
        )


if __name__ == "__main__":
    main()
