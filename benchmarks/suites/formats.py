"""stats and diff on each format, beside the torch script on that format's quickest reader."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import weights
from containers import CONTAINERS, Container
from table import Job, create_cases, create_stats_and_diff_jobs


def create_jobs(label: str, container: Container) -> Iterator[Job]:
    def load(side: Path) -> weights.Tensors:
        return container.load(side / container.file)

    pair = weights.create_pair_input(
        f"{label}, {container.gigabytes:g} GB", container.gigabytes, container.dtype, container.save, container.file
    )
    return create_stats_and_diff_jobs(pair, load, 4 if label == "torch zip" else 2)


generate_cases = partial(create_cases, [job for entry in CONTAINERS.items() for job in create_jobs(*entry)])
