"""Converts a 2 GB Megatron checkpoint in a 512 MB heap, beside a torch script. Both are timed from start to exit."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from unittest.mock import MagicMock

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file

if TYPE_CHECKING:
    from harness import Bench, Case

LAYER_COUNT, HIDDEN_SIZE, FFN_SIZE, VOCABULARY_SIZE, GROUP_COUNT, HEAD_SIZE = 18, 2048, 5632, 48000, 4, 64
QKV_ROWS = HIDDEN_SIZE + 2 * GROUP_COUNT * HEAD_SIZE
# The shape of each weight, the axis that two tensor ranks split, and the count of shards along it.
LAYER_WEIGHTS = {
    "self_attention.linear_qkv.layer_norm_weight": ((HIDDEN_SIZE,), 0, 1),
    "self_attention.linear_qkv.weight": ((QKV_ROWS, HIDDEN_SIZE), 0, 2),
    "self_attention.linear_proj.weight": ((HIDDEN_SIZE, HIDDEN_SIZE), 1, 2),
    "mlp.linear_fc1.layer_norm_weight": ((HIDDEN_SIZE,), 0, 1),
    "mlp.linear_fc1.weight": ((2 * FFN_SIZE, HIDDEN_SIZE), 0, 4),
    "mlp.linear_fc2.weight": ((HIDDEN_SIZE, FFN_SIZE), 1, 2),
}
OTHER_WEIGHTS = {
    "embedding.word_embeddings.weight": "model.embed_tokens.weight",
    "output_layer.weight": "lm_head.weight",
    "decoder.final_layernorm.weight": "model.norm.weight",
}


def save_checkpoint(directory: Path) -> None:
    """Saves, from one process, the shards that two tensor ranks would."""
    sys.modules["megatron.core.transformer.moe.ops.paged_stash"] = MagicMock()  # It imports triton.
    from megatron.core import dist_checkpointing

    create_shard = dist_checkpointing.ShardedTensor.from_rank_offsets
    torch.distributed.init_process_group("gloo", rank=0, world_size=1, store=torch.distributed.HashStore())
    shards = []
    for name, (shape, axis, count) in LAYER_WEIGHTS.items():
        for index, part in enumerate(torch.randn(shape).bfloat16().chunk(count, axis)):
            for layer in range(LAYER_COUNT):
                offsets = (0, layer, LAYER_COUNT), (axis + 1, index, count)
                shards.append(create_shard(f"decoder.layers.{name}", part + layer, *offsets, prepend_axis_num=1))
    for name in OTHER_WEIGHTS:
        shape = (HIDDEN_SIZE,) if "norm" in name else (VOCABULARY_SIZE, HIDDEN_SIZE)
        shards.append(create_shard(name, torch.rand(shape).bfloat16()))
    args = Namespace(
        num_layers=LAYER_COUNT,
        hidden_size=HIDDEN_SIZE,
        ffn_hidden_size=FFN_SIZE,
        num_attention_heads=HIDDEN_SIZE // HEAD_SIZE,
        num_query_groups=GROUP_COUNT,
        layernorm_epsilon=1e-5,
        rotary_base=10000,
        max_position_embeddings=2048,
    )
    dist_checkpointing.save({"args": args, "model": dict(enumerate(shards))}, str(directory))


def convert_with_torch(source: Path, output: Path) -> None:
    items = dcp.FileSystemReader(source).read_metadata().state_dict_metadata
    state = {name: torch.empty(it.size, dtype=it.properties.dtype) for name, it in items.items() if hasattr(it, "size")}
    dcp.load(state, checkpoint_id=source, no_dist=True)
    weights = {original: state[name] for name, original in OTHER_WEIGHTS.items()}
    for layer in range(LAYER_COUNT):
        input_norm, qkv, projection, mlp_norm, fc1, fc2 = (state[f"decoder.layers.{it}"][layer] for it in LAYER_WEIGHTS)
        heads = qkv.unflatten(0, (GROUP_COUNT, -1)).split([HIDDEN_SIZE // GROUP_COUNT, HEAD_SIZE, HEAD_SIZE], 1)
        modules = {f"self_attn.{part}_proj": rows.flatten(0, 1) for part, rows in zip("qkv", heads, strict=True)}
        modules |= {"input_layernorm": input_norm, "post_attention_layernorm": mlp_norm, "self_attn.o_proj": projection}
        modules |= {"mlp.gate_proj": fc1[:FFN_SIZE], "mlp.up_proj": fc1[FFN_SIZE:], "mlp.down_proj": fc2}
        weights |= {f"model.layers.{layer}.{name}.weight": weight for name, weight in modules.items()}
    output.mkdir(parents=True)
    save_file(weights, output / "model.safetensors")


def have_equal_outputs(directory: Path, *_: object) -> bool:
    ours, theirs = (load_file(directory / side / "model.safetensors") for side in ("ours", "torch"))
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def generate_cases(bench: "Bench") -> Iterator["Case"]:
    from harness import Case

    from suites.command import run_command

    name = "convert, 2 GB of Megatron"
    if bench.is_selected(name):
        source = bench.get_or_create_input("megatron", save_checkpoint)
        output = bench.get_or_create_input("megatron-output", lambda _: None)
        reset = partial(shutil.rmtree, output, ignore_errors=True)
        command = "bin/tensorckpt", "convert", "--names", "hf", source, output / "ours"
        ours = partial(run_command, *command, TENSORCKPT_JAVA_OPTS="-Xmx512m")
        peer = partial(run_command, sys.executable, __file__, source, output / "torch")
        reset()
        yield Case(name, ours, {"torch": peer}, 2, results_match=partial(have_equal_outputs, output), reset=reset)


if __name__ == "__main__":
    convert_with_torch(*map(Path, sys.argv[1:]))
