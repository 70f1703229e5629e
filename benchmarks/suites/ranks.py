"""A ZeRO-3 checkpoint of two ranks to safetensors, by the command in a 512 MB heap, beside DeepSpeed's own script."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from harness import ROOT, Bench, Case
from safetensors.torch import load_file

RANKS = 2
NAME = "convert 2.1 GB of ZeRO-3 weights"
ENVIRONMENT = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29518", "GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"}


def train(rank: int, layers: int, directory: Path) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS), LOCAL_SIZE=str(RANKS))
    import deepspeed
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.distributed.init_process_group("gloo")
    model = LlamaForCausalLM(
        LlamaConfig(hidden_size=1536, intermediate_size=4096, num_hidden_layers=layers, num_attention_heads=12)
    )
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3, "reduce_bucket_size": 5e7}}
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(model.parameters()), config=config)
    tokens = torch.arange(8)[None]
    engine.backward(engine(tokens, labels=tokens).loss)
    engine.step()
    engine.save_checkpoint(directory)
    if rank == 0:
        model.config.save_pretrained(directory)


def make_checkpoint(layers: int, directory: Path) -> None:
    torch.multiprocessing.spawn(train, (layers, directory), RANKS)


def convert_with_command(directory: Path, out: Path) -> Path:
    environment = os.environ | {"TENSORCKPT_JAVA_OPTS": "-Xmx512m"}
    subprocess.run(
        [ROOT / "bin/tensorckpt", "convert", directory, out], env=environment, check=True, capture_output=True
    )
    return out


def convert_with_script(directory: Path, out: Path) -> Path:
    script = [sys.executable, str(directory / "zero_to_fp32.py"), str(directory), str(out), "--safe_serialization"]
    subprocess.run(script, check=True, capture_output=True)
    return out


def weights_match(*directories: object) -> bool:
    ours, baseline = (load_file(f"{directory}/model.safetensors") for directory in directories)
    return ours.keys() == baseline.keys() and all(torch.equal(ours[name], baseline[name]) for name in ours)


def generate_cases(bench: Bench) -> Iterator[Case]:
    if bench.is_selected(NAME):
        os.environ.update(ENVIRONMENT, HF_HUB_OFFLINE="1")
        directory, out = (
            bench.get_or_create_input("zero-3", partial(make_checkpoint, bench.scale_count(15))),
            bench.directory / "joined",
        )
        clear = partial(shutil.rmtree, out, ignore_errors=True)
        clear()
        ours, script = (
            partial(convert_with_command, directory, out / "ours"),
            partial(convert_with_script, directory, out / "script"),
        )
        yield Case(NAME, ours, {"zero_to_fp32.py": script}, 2, results_match=weights_match, reset=clear)
        clear()
