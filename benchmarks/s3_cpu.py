"""Measures the client's CPU time for each GB that it reads from S3, beside the Run:ai Model Streamer.

    python benchmarks/s3_cpu.py MODEL_DIRECTORY DATA_DIRECTORY

The model's safetensors files are uploaded once to a local S3Proxy, whose CPU time is not counted.
tensorckpt computes the stats view in a warm Spark; the streamer only loads the tensors into memory.
"""

import argparse
import os
import statistics
from collections.abc import Callable
from pathlib import Path

import psutil
import s3
from harness import Bench
from suites.remote import get_server


def measure_cpu_seconds(process: psutil.Process, action: Callable[[], object], runs: int) -> float:
    """Returns the median user and system time of all threads, over the second half of `runs` runs."""
    samples = []
    for _ in range(runs):
        before = process.cpu_times()
        action()
        after = process.cpu_times()
        samples.append(after.user + after.system - before.user - before.system)
    return statistics.median(samples[runs // 2 :])


def stream_tensors(server: s3.Server, keys: list[str]) -> int:
    """Loads the objects with the streamer, and returns the number of tensors."""
    os.environ.update(
        AWS_ENDPOINT_URL=server.endpoint,
        AWS_ACCESS_KEY_ID=s3.USER,
        AWS_SECRET_ACCESS_KEY=s3.SECRET,
        AWS_REGION=s3.REGION,
        AWS_EC2_METADATA_DISABLED="true",
        RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING="0",
        RUNAI_STREAMER_MEMORY_LIMIT=str(1 << 30),
    )
    # Imported here, so that its native library sees the settings above.
    from runai_model_streamer import SafetensorsStreamer

    with SafetensorsStreamer() as streamer:
        streamer.stream_files([f"s3://{s3.BUCKET}/{key}" for key in keys])
        return sum(1 for _ in streamer.get_tensors())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model_directory", type=Path)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--heap", default="2g")
    parser.add_argument("--runs", type=int, default=10, help="of tensorckpt; the streamer needs less warm-up")
    arguments = parser.parse_args()

    bench = Bench(arguments.data_directory.resolve(), arguments.heap)
    server = get_server(bench)
    bench.conf |= server.get_spark_settings()
    prefix = f"s3-cpu-{arguments.model_directory.resolve().name}"
    files = {f"{prefix}/{file.name}": file for file in sorted(arguments.model_directory.glob("*.safetensors"))}
    bench.get_or_create_input(
        prefix, lambda _: [server.client.upload_file(file, s3.BUCKET, key) for key, file in files.items()]
    )
    gigabytes = sum(file.stat().st_size for file in files.values()) / 1e9

    tensor_count = stream_tensors(server, list(files))
    peer_seconds = measure_cpu_seconds(psutil.Process(), lambda: stream_tensors(server, list(files)), 2)

    def compute_stats() -> None:
        rows = bench.load(f"s3a://{s3.BUCKET}/{prefix}", view="stats").collect()
        if len(rows) != tensor_count:
            raise AssertionError(f"expected {tensor_count} tensors, got {len(rows)}")

    jvm = psutil.Process(bench.spark._jvm.java.lang.ProcessHandle.current().pid())
    seconds = measure_cpu_seconds(jvm, compute_stats, arguments.runs)
    print(
        f"CPU seconds per GB: stats {seconds / gigabytes:.2f}, streamer {peer_seconds / gigabytes:.2f}; "
        f"ratio {peer_seconds / seconds:.2f}x"
    )


if __name__ == "__main__":
    main()
