"""The same jobs through DataFrame, SQL, the Python package and the command, on a small model and a large one."""

import importlib
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (lets safetensors load bfloat16)
import weights
from harness import ROOT, Bench
from safetensors.numpy import load_file
from table import (
    BOTH_SIDES,
    Input,
    Job,
    JobAction,
    create_cases,
    create_torch_diff_peer,
    create_torch_stats_peer,
    run_diff,
    run_stats,
)

sys.path.append(str(ROOT / "python"))
package = importlib.import_module("tensorckpt")


def run_sql_stats(bench: Bench, directory: Path) -> dict[str, float]:
    rows = bench.spark.sql(f"SELECT * FROM tensorckpt.stats.`{directory}/base`").collect()
    return {row["name"]: row["l2_norm"] for row in rows}


def run_sql_diff(bench: Bench, directory: Path) -> dict[str, float]:
    options = f"path '{directory}/tuned', view 'diff', base '{directory}/base'"
    bench.spark.sql(f"CREATE OR REPLACE TEMPORARY VIEW changes USING tensorckpt OPTIONS ({options})")
    return {row["name"]: row["l2_diff"] for row in bench.spark.sql("SELECT * FROM changes").collect()}


def run_package_stats(bench: Bench, directory: Path) -> dict[str, float]:
    return {row["name"]: row["l2_norm"] for row in package.stats(directory / "base", spark=bench.spark).collect()}


def run_package_diff(bench: Bench, directory: Path) -> dict[str, float]:
    rows = package.diff(directory / "base", directory / "tuned", spark=bench.spark).collect()
    return {row["name"]: row["l2_diff"] for row in rows}


def run_command(subcommand: str, column: str, sides: tuple[str, ...], _: Bench, directory: Path) -> dict[str, float]:
    result = subprocess.run(
        [ROOT / "bin/tensorckpt", subcommand, "--json", *sides], cwd=directory, capture_output=True, text=True
    )
    if result.returncode > 1:
        raise RuntimeError(result.stderr)
    return {row["name"]: row[column] for row in map(json.loads, result.stdout.splitlines())}


def run_python_process(view: str, sides: tuple[str, ...], _: Bench, directory: Path) -> object:
    """From start to exit, as the command is timed."""
    call = f"peers.compute_{view}(*map(pathlib.Path, sys.argv[1:]))"
    script = f"import json, pathlib, peers, sys; print(json.dumps({call}))"
    paths = [directory / side for side in sides]
    return json.loads(subprocess.check_output([sys.executable, "-c", script, *paths], cwd=ROOT / "benchmarks"))


def get_sizes(arrays: dict[str, Any]) -> dict[str, int]:
    return {name: array.size for name, array in arrays.items()}


def load_state_dict(widen: bool, bench: Bench, directory: Path) -> dict[str, int]:
    return get_sizes(package.to_state_dict(directory / "base", widen=widen, spark=bench.spark))


def load_with_safetensors(_: Bench, directory: Path) -> dict[str, int]:
    return get_sizes(load_file(directory / "base/model.safetensors"))


INTERFACES: dict[str, tuple[JobAction, JobAction]] = {
    "DataFrame": (run_stats, run_diff),
    "SQL": (run_sql_stats, run_sql_diff),
    "the package": (run_package_stats, run_package_diff),
}


def create_jobs(size: str, model: Input) -> Iterator[Job]:
    for interface, (stats, diff) in INTERFACES.items():
        yield Job(f"stats through {interface}, {size}", model, stats, create_torch_stats_peer())
        yield Job(f"diff through {interface}, {size}", model, diff, create_torch_diff_peer(), reads=BOTH_SIDES)
    for subcommand, view, column, sides in (
        ("audit", "stats", "l2_norm", ("base",)),
        ("diff", "diff", "l2_diff", BOTH_SIDES),
    ):
        ours, script = partial(run_command, subcommand, column, sides), partial(run_python_process, view, sides)
        yield Job(f"{view} through the command, {size}", model, ours, {"a new Python": script}, reads=sides)


JOBS = [
    *create_jobs("1 MB", weights.SMALL),
    *create_jobs("2 GB", weights.LARGE),
    *(
        Job(
            f"to_state_dict, {size}{', widened' * widen}",
            model,
            partial(load_state_dict, widen),
            {"safetensors": load_with_safetensors},
            0 if widen else 0.8,
            results_match=eq,
        )
        for size, model in (("0.5 GB", weights.MEDIUM), ("2 GB", weights.LARGE))
        for widen in (False, True)
    ),
]
generate_cases = partial(create_cases, JOBS)
