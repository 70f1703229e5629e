"""Writes the samples, all with random weights.

base is a tiny Llama, tuned a mock fine-tune and adapter a LoRA adapter of it. run is a mock
training run of its attention that diverges at step 400. convnet holds one convolution.

Needs numpy, ml_dtypes and safetensors.
"""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

LAYERS, HIDDEN, INTERMEDIATE, VOCABULARY = 4, 32, 64, 128
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": HIDDEN,
    "intermediate_size": INTERMEDIATE,
    "num_attention_heads": 4,
    "num_hidden_layers": LAYERS,
    "num_key_value_heads": 4,
    "vocab_size": VOCABULARY,
}
# Each module's shape, and how far the fine-tune moves it in the last layer.
MODULES = {
    "input_layernorm": ((HIDDEN,), 0.0),
    "post_attention_layernorm": ((HIDDEN,), 0.0),
    "self_attn.q_proj": ((HIDDEN, HIDDEN), 0.20),
    "self_attn.k_proj": ((HIDDEN, HIDDEN), 0.05),
    "self_attn.v_proj": ((HIDDEN, HIDDEN), 0.12),
    "self_attn.o_proj": ((HIDDEN, HIDDEN), 0.04),
    "mlp.gate_proj": ((INTERMEDIATE, HIDDEN), 0.02),
    "mlp.up_proj": ((INTERMEDIATE, HIDDEN), 0.03),
    "mlp.down_proj": ((HIDDEN, INTERMEDIATE), 0.06),
}


Tensors = dict[str, np.ndarray]


def save_checkpoint(
    relative_path: str, tensors: Tensors, config: dict | None = None, config_name: str = "config.json"
) -> None:
    file = Path(__file__).parent / relative_path
    file.parent.mkdir(parents=True, exist_ok=True)
    rounded = {name: values.astype(ml_dtypes.bfloat16) for name, values in tensors.items()}
    save_file(rounded, file, metadata={"format": "pt"})
    if config:
        file.with_name(config_name).write_text(json.dumps(config, indent=2) + "\n")


def make_pair(random: np.random.Generator) -> Tensors:
    plan: dict[str, tuple[tuple[int, ...], float]] = {
        "model.embed_tokens": ((VOCABULARY, HIDDEN), 0.0),
        "model.norm": ((HIDDEN,), 0.0),
        "lm_head": ((VOCABULARY, HIDDEN), 0.1),
    }
    for layer in range(LAYERS):
        for module, (shape, change) in MODULES.items():
            plan[f"model.layers.{layer}.{module}"] = (shape, change * (layer + 1) / LAYERS)

    base, tuned = {}, {}
    for module, (shape, change) in plan.items():
        name = f"{module}.weight"
        base[name] = random.normal(1 if len(shape) == 1 else 0, 0.02, shape)
        tuned[name] = base[name] + change * random.normal(0, 0.02, shape)
    save_checkpoint("base/model.safetensors", base, CONFIG)
    save_checkpoint("tuned/model.safetensors", tuned, CONFIG)
    return base


def make_adapter(random: np.random.Generator) -> None:
    rank, targets = 2, ["q_proj", "v_proj"]
    adapter = {}
    for layer in range(LAYERS):
        for target in targets:
            module = f"base_model.model.model.layers.{layer}.self_attn.{target}"
            adapter[f"{module}.lora_A.weight"] = random.normal(0, 0.05, (rank, HIDDEN))
            adapter[f"{module}.lora_B.weight"] = random.normal(0, 0.05, (HIDDEN, rank))
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 4, "target_modules": targets}
    save_checkpoint("adapter/adapter_model.safetensors", adapter, config, "adapter_config.json")


def make_run(random: np.random.Generator, base: Tensors) -> None:
    weights = {name: values.copy() for name, values in base.items() if "q_proj" in name}
    for step in range(100, 600, 100):
        for values in weights.values():
            values += random.normal(0, 0.001, values.shape)
        if step == 400:
            weights["model.layers.2.self_attn.q_proj.weight"][7] = np.nan
        save_checkpoint(f"run/checkpoint-{step}/model.safetensors", weights)


def make_convnet(random: np.random.Generator) -> None:
    weight, bias = random.normal(0, 0.2, (8, 3, 3, 3)), np.zeros(8)
    weight[5] = 0
    save_checkpoint("convnet/model.safetensors", {"conv1.weight": weight, "conv1.bias": bias})


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    base_weights = make_pair(generator)
    make_adapter(generator)
    make_run(generator, base_weights)
    make_convnet(generator)
