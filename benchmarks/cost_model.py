"""Measures the CPU time of each kind of job on this machine, and extrapolates it to a registry on a cluster.

python benchmarks/cost_model.py DIRECTORY [--models N] [--model-gb N] [--cores N] [--core-mb-per-second N]
"""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path

import weights
from harness import Bench
from scale import encode_header

SAMPLE_MODELS = 500
SHARDS_PER_MODEL = 4
TENSORS_PER_SHARD = 73
READ_BLOCK_BYTES = 16 << 20
UPLOAD_PART_BYTES = 64 << 20


def measure_cpu_seconds(bench: Bench, action: Callable[[], object]) -> float:
    """Returns the JVM's least CPU time for `action` in five runs, of which the first ones compile it."""
    process_id = bench.spark._jvm.java.lang.ProcessHandle.current().pid()  # type: ignore[union-attr]
    seconds = []
    for _ in range(5):
        start = sum_cpu_ticks(process_id)
        action()
        seconds.append((sum_cpu_ticks(process_id) - start) / os.sysconf("SC_CLK_TCK"))
    return min(seconds)


def sum_cpu_ticks(process_id: int) -> int:
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def write_registry(directory: Path) -> None:
    """Writes sparse files with as many tensors as an 8B Llama has. Planning reads only their headers."""
    tensor_bytes = 1 << 20
    header = encode_header(TENSORS_PER_SHARD, tensor_bytes)
    for model in range(SAMPLE_MODELS):
        (directory / f"model-{model}").mkdir()
        for shard in range(SHARDS_PER_MODEL):
            file = directory / f"model-{model}/model-{shard + 1:05}-of-{SHARDS_PER_MODEL:05}.safetensors"
            file.write_bytes(header.replace(b"layers.0.", f"layers.{shard}.".encode()))
            os.truncate(file, len(header) + TENSORS_PER_SHARD * tensor_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--models", type=int, default=10_000)
    parser.add_argument("--model-gb", type=float, default=15)
    parser.add_argument("--cores", type=int, default=500)
    parser.add_argument("--core-mb-per-second", type=float, default=100, help="a core's share of the network")
    args = parser.parse_args()
    bench = Bench(args.directory)
    pair = weights.MEDIUM.get_directory(bench)
    base, tuned, output = pair / "base", pair / "tuned", str(args.directory / "output")
    sample_gb = (base / "model.safetensors").stat().st_size / 1e9
    total_bytes = args.models * args.model_gb * 1e9

    def write_cast() -> None:
        bench.load(base, cast="float16").write.format("tensorckpt").mode("overwrite").save(output)

    # Each job has its action, and the number of models that it reads and writes for one model of the registry.
    jobs: dict[str, tuple[Callable[[], object], int, int]] = {
        "`summary`": (lambda: bench.load(base, view="summary").collect(), 1, 0),
        "`diff` against a parent": (lambda: bench.load(tuned, view="diff", base=base).collect(), 2, 0),
        "a cast, written": (write_cast, 1, 1),
    }
    print("| job | CPU seconds per GB | CPU, minutes | network, minutes | GET | PUT |\n" + "| --- " * 6 + "|")
    for name, (action, read_count, write_count) in jobs.items():
        seconds_per_gb = measure_cpu_seconds(bench, action) / sample_gb
        cpu_minutes = seconds_per_gb * total_bytes / 1e9 / args.cores / 60
        network_minutes = (read_count + write_count) * total_bytes / (args.cores * args.core_mb_per_second * 1e6) / 60
        get_count = math.ceil(read_count * total_bytes / READ_BLOCK_BYTES)
        put_count = math.ceil(write_count * total_bytes / UPLOAD_PART_BYTES)
        print(
            f"| {name} | {seconds_per_gb:.2f} | {cpu_minutes:.1f} | {network_minutes:.0f} "
            f"| {get_count / 1e6:.1f} million | {put_count / 1e6:.1f} million |",
            flush=True,
        )

    registry = bench.get_or_create_input("registry", write_registry)
    seconds = measure_cpu_seconds(bench, lambda: bench.load(registry).selectExpr("sum(nbytes)").collect())
    per_model = seconds / SAMPLE_MODELS
    print(f"Planning: {per_model * 1e3:.1f} ms of CPU for each model, {per_model * args.models:.0f} s for all")


if __name__ == "__main__":
    main()
