"""stats, diff and rows from S3, beside parallel ranged downloads with boto3."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from operator import eq
from pathlib import Path

import numpy as np
import peers
import pyspark
import s3
import torch
import weights
from harness import Bench
from table import BOTH_SIDES, Input, Job, collect_by_name, create_cases

from suites.rows import sum_lengths

REQUEST_BYTES = 8 << 20
FILE = "model.safetensors"


@cache
def get_server(bench: Bench) -> s3.Server:
    (client,) = Path(pyspark.__file__).parent.glob("jars/hadoop-client-api-*.jar")
    hadoop = client.stem.removeprefix("hadoop-client-api-")
    return s3.Server(
        bench.get_or_create_input(f"s3-jars-{hadoop}", partial(s3.fetch_jars, hadoop)), bench.directory / "s3-storage"
    )


def prepare(bench: Bench) -> None:
    if bench.is_selected(*(job.name for job in JOBS)):
        bench.conf |= get_server(bench).get_spark_settings()


def create_s3_input(model: Input) -> Input:
    """Returns an input whose directory stays empty, and only provides the name of the objects."""
    name = f"s3-{model.name}"

    def upload(bench: Bench, _: Path) -> None:
        for side in BOTH_SIDES:
            get_server(bench).client.upload_file(
                model.get_directory(bench) / side / FILE, s3.BUCKET, f"{name}/{side}/{FILE}"
            )

    return Input(name, upload)


def to_s3_url(side: Path) -> str:
    return f"s3a://{s3.BUCKET}/{side.parent.name}/{side.name}"


def download(bench: Bench, side: Path) -> memoryview:
    client, object_id = get_server(bench).client, {"Bucket": s3.BUCKET, "Key": f"{side.parent.name}/{side.name}/{FILE}"}
    content = np.empty(client.head_object(**object_id)["ContentLength"], np.uint8).data

    def fetch(start: int) -> None:
        part = content[start : start + REQUEST_BYTES]
        part[:] = client.get_object(**object_id, Range=f"bytes={start}-{start + len(part) - 1}")["Body"].read()

    with ThreadPoolExecutor(s3.CONNECTIONS) as pool:
        list(pool.map(fetch, range(0, len(content), REQUEST_BYTES)))
    return content


def load_tensors(bench: Bench, side: Path) -> weights.Tensors:
    content = download(bench, side)
    start = 8 + int.from_bytes(content[:8], "little")
    values = content[start:]
    return {
        name: torch.frombuffer(values[slice(*entry["data_offsets"])], dtype=torch.bfloat16).view(entry["shape"])
        for name, entry in json.loads(bytes(content[8:start])).items()
    }


def create_jobs(size: str, model: Input) -> Iterator[Job]:
    objects = create_s3_input(model)
    yield Job(
        f"stats from S3, {size}",
        objects,
        lambda bench, directory: collect_by_name(bench, to_s3_url(directory / "base"), "l2_norm", view="stats"),
        {
            "boto3 and torch": lambda bench, directory: peers.compute_stats(
                directory / "base", partial(load_tensors, bench)
            )
        },
        reads=lambda bench, directory: len(download(bench, directory / "base")),
    )
    yield Job(
        f"diff from S3, {size}",
        objects,
        lambda bench, directory: collect_by_name(
            bench, to_s3_url(directory / "tuned"), "l2_diff", view="diff", base=to_s3_url(directory / "base")
        ),
        {
            "boto3 and torch": lambda bench, directory: peers.compute_diff(
                directory / "base", directory / "tuned", partial(load_tensors, bench)
            )
        },
        reads=lambda bench, directory: [len(download(bench, directory / side)) for side in BOTH_SIDES],
    )
    yield Job(
        f"chunks from S3, {size}",
        objects,
        lambda bench, directory: sum_lengths(bench.load(to_s3_url(directory / "base"), view="chunks", chunkBytes="8m")),
        {
            "boto3": lambda bench, directory: sum(
                tensor.nbytes for tensor in load_tensors(bench, directory / "base").values()
            )
        },
        1,
        (),
        eq,
    )


JOBS = [*create_jobs("1 MB", weights.SMALL), *create_jobs("2 GB", weights.LARGE)]
generate_cases = partial(create_cases, JOBS)
