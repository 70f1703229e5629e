"""Times tensorckpt and its peers in alternation, in one process."""

from __future__ import annotations

import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

ROOT = Path(__file__).resolve().parent.parent
CORES = os.cpu_count() or 1
Action = Callable[[], object]


@dataclass
class Case:
    """One job, done by tensorckpt and by each peer."""

    name: str
    ours: Action
    peers: dict[str, Action]
    target: float = 0.0
    """The required speedup over the fastest peer."""
    limit: Action | None = None
    """A lower bound on the time, such as only reading the bytes."""
    results_match: Callable[[object, object], bool] | None = None
    """Compares tensorckpt's result with a peer's."""
    reset: Action | None = None
    """Runs, untimed, before each timed action."""


@dataclass
class Result:
    case: Case
    seconds: dict[str, float]

    @property
    def fastest_peer(self) -> str:
        return min(self.case.peers, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.fastest_peer] / self.seconds["ours"]

    def __str__(self) -> str:
        ours = self.seconds["ours"]
        limit = f"{self.seconds['limit'] / ours:.0%}" if "limit" in self.seconds else ""
        verdict = f"{self.case.target:g}x" + (" MISSED" if self.ratio < self.case.target else "")
        cells = [
            self.case.name,
            f"{ours:.3f}",
            f"{self.fastest_peer} {self.seconds[self.fastest_peer]:.3f}",
            f"{self.ratio:.2f}x",
        ]
        return "| " + " | ".join([*cells, verdict if self.case.target else "", limit]) + " |"


HEADING = "| case | seconds | fastest peer, seconds | ratio | target | of the limit |\n" + "| --- " * 6 + "|"


@dataclass(eq=False)
class Bench:
    """The context of a suite: a directory for its inputs, and a Spark session that starts on first use."""

    directory: Path
    heap: str = "1g"
    conf: dict[str, str] = field(default_factory=dict)
    only: str = ""
    scale: float = 1
    inputs: set[Path] = field(default_factory=set)

    @property
    def quick(self) -> bool:
        return self.scale < 1

    def is_selected(self, *names: str) -> bool:
        """Returns whether any of the named cases will run, and so needs its inputs."""
        return any(re.search(self.only, name) for name in names)

    def scale_count(self, count: int) -> int:
        return max(1, round(count * self.scale))

    @cached_property
    def spark(self) -> SparkSession:
        # Imported lazily, so that a peer that is timed from process start does not pay for it.
        from pyspark.sql import SparkSession

        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, AWS_EC2_METADATA_DISABLED="true")
        os.environ["PYTHONPATH"] = str(ROOT / "benchmarks")
        (jar,) = (ROOT / "connector/target").glob("tensorckpt-spark-*.jar")
        builder = SparkSession.builder.master(f"local[{CORES}]")
        settings = {
            "spark.jars": str(jar),
            "spark.driver.memory": self.heap,
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.sql.extensions": "io.tensorckpt.spark.TensorckptExtensions",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "OFF",
            "spark.sql.shuffle.partitions": str(CORES),
        }
        for key, value in (settings | self.conf).items():
            builder = builder.config(key, value)
        return builder.getOrCreate()

    def load(self, path: Path | str, **options: object) -> DataFrame:
        string_options = {key: str(value) for key, value in options.items()}
        return self.spark.read.format("tensorckpt").options(**string_options).load(str(path))

    def get_or_create_input(self, name: str, make: Callable[[Path], object]) -> Path:
        """Returns the input directory `name`, which `make` fills on first use; later runs reuse it."""
        directory = self.directory / name
        self.inputs.add(directory)
        if not directory.exists():
            staging_directory = directory.with_name(f"{name}.partial")
            staging_directory.mkdir(parents=True, exist_ok=True)
            make(staging_directory)
            staging_directory.rename(directory)
        return directory


def measure_case(case: Case, runs: int, warm_up: float = 0) -> Result:
    """Returns the median times of `runs` rounds, after a warm-up round that also compares the results.

    tensorckpt then repeats for `warm_up` seconds, since a JVM takes more than one query to compile its code.
    """
    actions = {"ours": case.ours, **case.peers} | ({"limit": case.limit} if case.limit else {})
    results = {label: action() for label, action in actions.items()}
    for peer in case.peers:
        if case.results_match and not case.results_match(results["ours"], results[peer]):
            raise AssertionError(f"{case.name}: tensorckpt and {peer} disagree")
    del results
    warm_up_deadline = time.perf_counter() + warm_up
    while time.perf_counter() < warm_up_deadline:
        if case.reset:
            case.reset()
        case.ours()
    times: dict[str, list[float]] = {label: [] for label in actions}
    for _ in range(runs):
        for label, action in actions.items():
            if case.reset:
                case.reset()
            start = time.perf_counter()
            action()
            times[label].append(time.perf_counter() - start)
    return Result(case, {label: statistics.median(seconds) for label, seconds in times.items()})
