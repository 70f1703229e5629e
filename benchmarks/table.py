"""Suites that are a table of jobs, each of which names its input."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import Action, Bench, Case
from peers import Load, compute_diff, compute_stats, load_mapped, norms_match, read_all_bytes

JobAction = Callable[[Bench, Path], object]


@dataclass(frozen=True)
class Input:
    name: str
    make: JobAction
    """Fills the input directory."""

    def get_directory(self, bench: Bench) -> Path:
        return bench.get_or_create_input(self.name.replace(",", "").replace(" ", "-"), partial(self.make, bench))


@dataclass(frozen=True)
class Job:
    name: str
    input: Input
    ours: JobAction
    peers: dict[str, JobAction]
    target: float = 2
    reads: tuple[str, ...] | JobAction = ("base",)
    """The lower-bound action, or the input's subdirectories that it reads."""
    results_match: Callable[[object, object], bool] | None = norms_match
    extra_inputs: tuple[Input, ...] = ()
    """Other inputs, which the actions locate themselves."""


BOTH_SIDES = ("base", "tuned")


def create_cases(jobs: Iterable[Job], bench: Bench) -> Iterator[Case]:
    for job in jobs:
        if bench.is_selected(job.name):
            directory, *_ = (item.get_directory(bench) for item in (job.input, *job.extra_inputs))
            if callable(job.reads):
                limit: Action = partial(job.reads, bench, directory)
            else:
                limit = partial(read_all_bytes, *(directory / side for side in job.reads))
            peer_actions = {label: partial(peer, bench, directory) for label, peer in job.peers.items()}
            ours = partial(job.ours, bench, directory)
            yield Case(job.name, ours, dict(peer_actions), job.target, limit if job.reads else None, job.results_match)


def collect_by_name(bench: Bench, path: Path | str, column: str, **options: object) -> dict[str, object]:
    """Collects every column, so that none of a view's work is left out."""
    return {row["name"]: row[column] for row in bench.load(path, **options).collect()}


def run_stats(bench: Bench, directory: Path, column: str = "l2_norm", **options: object) -> dict[str, object]:
    return collect_by_name(bench, directory / "base", column, view="stats", **options)


def run_diff(bench: Bench, directory: Path, **options: object) -> dict[str, object]:
    return collect_by_name(bench, directory / "tuned", "l2_diff", view="diff", base=directory / "base", **options)


def create_torch_stats_peer(load: Load = load_mapped) -> dict[str, JobAction]:
    return {"torch": lambda _, directory: compute_stats(directory / "base", load)}


def create_torch_diff_peer(load: Load = load_mapped, load_base: Load | None = None) -> dict[str, JobAction]:
    return {"torch": lambda _, directory: compute_diff(directory / "base", directory / "tuned", load, load_base)}


def create_stats_and_diff_jobs(pair: Input, load: Load = load_mapped, diff_target: float = 2) -> Iterator[Job]:
    yield Job(f"stats, {pair.name}", pair, run_stats, create_torch_stats_peer(load))
    yield Job(f"diff, {pair.name}", pair, run_diff, create_torch_diff_peer(load), diff_target, BOTH_SIDES)
