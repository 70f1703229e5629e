"""A verified audit from start to exit in a 512 MB heap, beside `model_signing verify` followed by the torch script."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import models
import torch
from harness import ROOT, Bench, Case
from safetensors.torch import save_file
from weights import Tensors, get_shapes_for_size

from suites.command import run_command

CASE_NAME = "verified audit"
SHARD_COUNT = 5
MODEL_SIGNING = (sys.executable, "-m", "model_signing")


def save_shards(tensors: Tensors, file: Path) -> None:
    names = list(tensors)
    for index in range(SHARD_COUNT):
        shard = {name: tensors[name] for name in names[index::SHARD_COUNT]}
        save_file(shard, file.with_name(f"model-{index + 1:05}-of-{SHARD_COUNT:05}.safetensors"))


def write_signed_model(bench: Bench, directory: Path) -> None:
    models.write_pair(directory, get_shapes_for_size(bench, 2.4, torch.bfloat16), torch.bfloat16, save_shards)
    private_key, model = directory / "key.pem", directory / "base"
    run_command("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", private_key)
    run_command("openssl", "ec", "-in", private_key, "-pubout", "-out", directory / "key.pub")
    run_command(*MODEL_SIGNING, "sign", "key", model, "--private_key", private_key, "--signature", model / "model.sig")


def run_peers(model: Path, public_key: Path) -> None:
    run_command(*MODEL_SIGNING, "verify", "key", model, "--public_key", public_key, "--signature", model / "model.sig")
    script = "import pathlib, peers, sys; peers.compute_stats(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", script, model], cwd=ROOT / "benchmarks", check=True)


def generate_cases(bench: Bench) -> Iterator[Case]:
    if not bench.is_selected(CASE_NAME):
        return
    directory = bench.get_or_create_input("signed", partial(write_signed_model, bench))
    model, public_key = directory / "base", directory / "key.pub"
    command = ("bin/tensorckpt", "audit", "--public-key", public_key, model)
    ours = partial(run_command, *command, TENSORCKPT_JAVA_OPTS="-Xmx512m")
    yield Case(CASE_NAME, ours, {"model_signing and torch": partial(run_peers, model, public_key)}, 2)
