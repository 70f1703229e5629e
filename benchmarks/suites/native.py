"""Audits and diffs in a warm Spark and through the command, beside a new process of the native peer."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import ROOT, Bench
from table import BOTH_SIDES, Job, JobAction, create_cases, run_diff, run_stats

from suites.audit import BFLOAT16_PAIR as PAIR
from suites.interfaces import run_command


def run_peer(sides: tuple[str, ...], _: Bench, directory: Path) -> object:
    return json.loads(
        subprocess.check_output([sys.executable, ROOT / "benchmarks/simd_peer.py", *sides], cwd=directory)
    )


STATS_PEER: dict[str, JobAction] = {"NumKong": partial(run_peer, ("base",))}
DIFF_PEER: dict[str, JobAction] = {"NumKong": partial(run_peer, BOTH_SIDES)}
JOBS = [
    Job("stats in Spark", PAIR, run_stats, STATS_PEER, 1),
    Job("diff in Spark", PAIR, run_diff, DIFF_PEER, 1, reads=BOTH_SIDES),
    Job("the command audit", PAIR, partial(run_command, "audit", "l2_norm", ("base",)), STATS_PEER, 0.7),
    Job(
        "the command diff", PAIR, partial(run_command, "diff", "l2_diff", BOTH_SIDES), DIFF_PEER, 0.7, reads=BOTH_SIDES
    ),
]
generate_cases = partial(create_cases, JOBS)
