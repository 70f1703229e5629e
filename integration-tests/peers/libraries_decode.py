"""Compares `dequantize` and `adapter` with the libraries' own results, on a real model. It is not part of CI.

python integration-tests/peers/libraries_decode.py WORK_DIRECTORY [CASE...]
"""

import json
import subprocess
import sys
from pathlib import Path

import bitsandbytes
import peft
import torch
from compressed_tensors import quantization
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization.utils import calculate_qparams
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, CompressedTensorsConfig

COMMAND = Path(__file__).resolve().parents[2] / "bin/tensorckpt"
BASE = snapshot_download("HuggingFaceTB/SmolLM2-135M")
TOKENS = torch.arange(100, 116).reshape(1, -1)


def load_model(path: object, **settings: object) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(str(path), dtype=torch.float32, **settings)


def check_model(model_directory: Path, reference: torch.nn.Module, *convert_arguments: object) -> None:
    """`reference` has the float weights that the library computes from `model_directory`."""
    result = subprocess.run([COMMAND, "diff", "--json", BASE, model_directory], capture_output=True, text=True)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    base, weights = load_model(BASE).state_dict(), reference.state_dict()
    assert len(rows) == 272 and {row["status"] for row in rows} == {"equal", "changed"}, result.stderr
    max_rel_l2_error = 0.0
    for row in rows:
        old, new = base[row["name"]].double(), weights[row["name"]].double()
        max_rel_l2_error = max(max_rel_l2_error, abs(row["rel_l2"] - float((new - old).norm() / old.norm())))
    output_directory = model_directory.with_name("converted")
    subprocess.run(
        [str(argument) for argument in (COMMAND, "convert", *convert_arguments, output_directory)], check=True
    )
    max_logit_error = float((load_model(output_directory)(TOKENS).logits - reference(TOKENS).logits).abs().max())
    print(f"rel_l2 within {max_rel_l2_error:.1e} of the library's, logits within {max_logit_error:.1e}")
    assert max_rel_l2_error < 1e-6 and max_logit_error < 1e-3


def check_nf4(directory: Path) -> None:
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    quantized, reference = load_model(BASE, quantization_config=settings, device_map="cpu"), load_model(BASE)
    quantized.save_pretrained(directory)
    for name, layer in quantized.named_modules():
        if isinstance(layer, bitsandbytes.nn.Linear4bit):
            decoded = bitsandbytes.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
            reference.get_submodule(name).weight.copy_(decoded)
    check_model(directory, reference, "--dequantize", directory)


def check_compressed_tensors(directory: Path) -> None:
    model = load_model(BASE)
    arguments = quantization.QuantizationArgs(num_bits=4, strategy="group", group_size=64, symmetric=False)
    groups = {"group_0": quantization.QuantizationScheme(targets=["Linear"], weights=arguments)}
    quantization.apply_quantization_config(
        model, quantization.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    )
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            grouped = layer.weight.unflatten(1, (-1, 64))
            scale, zero_point = calculate_qparams(grouped.amin(-1), grouped.amax(-1), arguments)
            layer.weight_scale.copy_(scale)
            layer.weight_zero_point.copy_(zero_point)
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format="pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained(directory)
    compressor.update_config(directory)
    reference = load_model(directory, quantization_config=CompressedTensorsConfig(run_compressed=False))
    check_model(directory, reference, "--dequantize", directory)


def check_dora(directory: Path) -> None:
    model = peft.get_peft_model(load_model(BASE), peft.LoraConfig(r=16, target_modules="all-linear", use_dora=True))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.normal_(std=0.02)
    model.save_pretrained(directory)
    check_model(directory, model.merge_and_unload(), "--adapter", directory, "--cast", "float32", BASE)


CASES = {"nf4": check_nf4, "compressed_tensors": check_compressed_tensors, "dora": check_dora}

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in sys.argv[2:] or CASES:
        CASES[name](Path(sys.argv[1]).resolve() / name / "model")
