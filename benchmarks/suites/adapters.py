"""Merges of adapters into bfloat16 models of about 1 GB, beside each library's load, merge and save."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import mlx.core as mx
import mlx.utils
import mlx_lm.tuner.utils
import mlx_lm.utils
import peft
import torch
import transformers as tf
from harness import CORES, Bench, Case

RANK = 16
SIZES = {"hidden_size": 2048, "vocab_size": 1024, "num_attention_heads": 16}
LAYERS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
PEFT_CASES = {
    "LoKr": ("llama", peft.LoKrConfig(r=RANK, alpha=RANK, target_modules=LAYERS)),
    "LoHa": ("llama", peft.LoHaConfig(r=RANK, alpha=RANK, target_modules=LAYERS)),
    "IA3": ("llama", peft.IA3Config(target_modules=LAYERS, feedforward_modules=["down_proj"])),
    "target_parameters": ("experts", peft.LoraConfig(r=RANK, target_modules="all-linear")),
}


def create_model(bench: Bench, name: str) -> Any:
    if name == "unet":
        width = 32 * bench.scale_count(8)
        return diffusers.UNet2DConditionModel(block_out_channels=(width, 2 * width, 4 * width, 4 * width))
    if name == "llama":
        config = tf.LlamaConfig(**SIZES, intermediate_size=5632, num_hidden_layers=bench.scale_count(10))
        return tf.LlamaForCausalLM(config)
    experts = {"num_experts": bench.scale_count(56), "num_experts_per_tok": 1, "moe_intermediate_size": 768}
    return tf.Qwen3MoeForCausalLM(tf.Qwen3MoeConfig(**SIZES, **experts, num_hidden_layers=2))


def fill_parameters(model: torch.nn.Module) -> None:
    noise = (torch.randn(1 << 22) / 50).bfloat16()
    for parameter in model.parameters():
        if parameter.requires_grad:
            for part in parameter.data.view(-1).split(len(noise)):
                part.copy_(noise[: len(part)])


def make_base(bench: Bench, name: str, directory: Path) -> None:
    with torch.device("meta"):
        model = create_model(bench, name).bfloat16()
    fill_parameters(model.to_empty(device="cpu"))
    model.save_pretrained(directory)


def make_peft_adapter(config: peft.PeftConfig, base: Path, directory: Path) -> None:
    model = peft.get_peft_model(tf.AutoModelForCausalLM.from_pretrained(base), config)
    fill_parameters(model)
    model.save_pretrained(directory)


def merge_with_peft(base: Path, adapter: Path, out: Path) -> None:
    model = peft.PeftModel.from_pretrained(tf.AutoModelForCausalLM.from_pretrained(base), adapter)
    model.merge_and_unload().save_pretrained(out)


def make_diffusers_adapter(base: Path, directory: Path) -> None:
    unet = diffusers.UNet2DConditionModel.from_pretrained(base, torch_dtype=torch.bfloat16)
    unet.add_adapter(peft.LoraConfig(r=RANK, target_modules=r".*\.(to_[qkv]|to_out\.0|net\.0\.proj|net\.2|conv[12])"))
    fill_parameters(unet)
    unet.save_lora_adapter(directory)


def merge_with_diffusers(base: Path, adapter: Path, out: Path) -> None:
    unet = diffusers.UNet2DConditionModel.from_pretrained(base, torch_dtype=torch.bfloat16)
    unet.load_lora_adapter(str(adapter), weight_name="pytorch_lora_weights.safetensors", prefix=None)
    unet.fuse_lora()
    unet.unload_lora()
    unet.save_pretrained(out)


def make_mlx_adapter(base: Path, directory: Path) -> None:
    model, _ = mlx_lm.utils.load_model(base, lazy=True)
    model.freeze()
    config: dict[str, Any] = {"num_layers": 0, "lora_parameters": {"rank": RANK, "scale": 2.0, "dropout": 0.0}}
    mlx_lm.tuner.utils.linear_to_lora_layers(model, 0, config["lora_parameters"])
    factors = mlx.utils.tree_flatten(model.trainable_parameters())
    mx.save_safetensors(
        directory / "adapters.safetensors", {key: mx.random.normal(it.shape) / 50 for key, it in factors}
    )
    (directory / "adapter_config.json").write_text(json.dumps(config))


def merge_with_mlx(base: Path, adapter: Path, out: Path) -> None:
    model = mlx_lm.tuner.utils.load_adapters(mlx_lm.utils.load_model(base, lazy=True)[0], str(adapter))
    fused = [(name, module.fuse()) for name, module in model.named_modules() if hasattr(module, "fuse")]
    model.update_modules(mlx.utils.tree_unflatten(fused))
    mlx_lm.utils.save_model(out, model)


def merge_with_tensorckpt(bench: Bench, base: Path, adapter: Path, out: Path) -> None:
    bench.load(base, cast="bfloat16", adapter=adapter).write.format("tensorckpt").save(str(out))


def generate_cases(bench: Bench) -> Iterator[Case]:
    torch.set_num_threads(CORES)
    jobs: list[tuple[str, str, Callable[..., None], str, Callable[..., None]]] = [
        *(
            (kind, base, partial(make_peft_adapter, config), "PEFT", merge_with_peft)
            for kind, (base, config) in PEFT_CASES.items()
        ),
        ("diffusers", "unet", make_diffusers_adapter, "diffusers", merge_with_diffusers),
        ("mlx-lm", "llama", make_mlx_adapter, "mlx-lm", merge_with_mlx),
    ]
    out = bench.directory / "merged"
    clear = partial(shutil.rmtree, out, ignore_errors=True)
    for kind, model, make_adapter, library, merge in jobs:
        if bench.is_selected(name := f"merge of {kind} into 1 GB"):
            base = bench.get_or_create_input(f"base-{model}", partial(make_base, bench, model))
            adapter = bench.get_or_create_input(f"adapter-{kind}", partial(make_adapter, base))
            ours = partial(merge_with_tensorckpt, bench, base, adapter, out / "ours")
            yield Case(name, ours, {library: partial(merge, base, adapter, out / "peer")}, 2, reset=clear)
    clear()
