"""Merges changes of known kinds into real models, and checks the verdicts and the extracted adapters in PEFT.

python integration-tests/peers/analysis_explains.py WORK_DIRECTORY MODEL_DIRECTORY

The model is a causal language model such as HuggingFaceTB/SmolLM2-135M or openai-community/gpt2. It is not part of CI.
"""

import subprocess
import sys
from pathlib import Path

import peft
import torch
from transformers import AutoModelForCausalLM

COMMAND = Path(__file__).resolve().parents[2] / "bin/tensorckpt"
TOKENS = torch.arange(100, 116).reshape(1, -1)
RANK = 16


def load_model(directory: Path, dtype: torch.dtype = torch.float32) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(directory, dtype=dtype).eval()


def run_command(*arguments: object) -> str:
    result = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode < 2, result.stderr
    print(*result.stdout.splitlines()[:3], sep="\n")
    return result.stdout


def compute_distance(logits: torch.Tensor, expected: torch.Tensor) -> float:
    return float((logits - expected).norm() / expected.norm())


def check_merged_adapter(base: Path, work_directory: Path) -> None:
    """The factors' scales fall tenfold from the first direction to the last, as in a trained adapter."""
    model = peft.get_peft_model(load_model(base, torch.bfloat16), peft.LoraConfig(r=RANK, target_modules="all-linear"))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.copy_(0.2 * torch.randn_like(parameter) * torch.logspace(0, -1, RANK))
    model.save_pretrained(work_directory / "original")
    merged = work_directory / "merged"
    model.merge_and_unload().save_pretrained(merged)
    assert f"adapter of rank {RANK}" in run_command("diff", "--spectrum", base, merged, "--html", f"{merged}.html")
    run_command("extract-lora", base, merged, work_directory / "extracted", "--rank", RANK, "--overwrite")

    expected = load_model(merged)(TOKENS).logits
    distances = {"base": compute_distance(load_model(base)(TOKENS).logits, expected)}
    for name in ("original", "extracted"):
        adapted = peft.PeftModel.from_pretrained(load_model(base), work_directory / name)
        distances[name] = compute_distance(adapted(TOKENS).logits, expected)
    print("Distance of the logits from the merged model's:", distances)
    # The original adapter differs from the merged model by exactly the rounding of the merge.
    assert distances["extracted"] < 2 * distances["original"] < distances["base"]


def check_removed_direction(base: Path, work_directory: Path) -> None:
    model = load_model(base, torch.bfloat16)
    direction = torch.nn.functional.normalize(torch.randn(model.config.hidden_size), dim=0)
    for name, weight in model.named_parameters():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weight -= torch.outer(direction, direction @ weight.float()).bfloat16()
        elif name.endswith("c_proj.weight"):
            weight -= torch.outer(weight.float() @ direction, direction).bfloat16()
    model.save_pretrained(work_directory / "ablated")
    assert "one direction was removed" in run_command("diff", "--spectrum", base, work_directory / "ablated")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for check in (check_merged_adapter, check_removed_direction):
        check(Path(sys.argv[2]), Path(sys.argv[1]))
