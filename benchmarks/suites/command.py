"""`ls` from start to exit on a small model, beside `sft ls`. The suite `interfaces` times the other commands."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import ROOT, Bench, Case

MODEL = "samples/base/model.safetensors"
CASES = {"ls, first run": ("off", 0), "ls, with the class archive": ("on", 1)}


def run_command(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True, capture_output=True)


def make_archive(cache: Path) -> None:
    run_command("bin/tensorckpt", "ls", MODEL, TENSORCKPT_CACHE=str(cache), TENSORCKPT_CDS="on")
    deadline = time.monotonic() + 300
    while not any(cache.glob("*.jsa")):
        if time.monotonic() > deadline:
            raise TimeoutError(f"no class archive appeared in {cache}")
        time.sleep(1)


def generate_cases(bench: Bench) -> Iterator[Case]:
    if not bench.is_selected(*CASES):
        return
    cache = bench.get_or_create_input("command-cache", make_archive)
    peer = partial(run_command, Path(sys.executable).with_name("sft"), "ls", MODEL)
    for name, (sharing, target) in CASES.items():
        ours = partial(run_command, "bin/tensorckpt", "ls", MODEL, TENSORCKPT_CACHE=str(cache), TENSORCKPT_CDS=sharing)
        yield Case(name, ours, {"sft": peer}, target)
