"""Shows that each library loads what `convert` writes, on real models. It is not part of CI.

python integration-tests/peers/libraries_load.py WORK_DIRECTORY [CASE...]

Each model is converted to a new directory and then in place, and must give the output that it gave before.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import diffusers
import peft
import sentence_transformers
import timm
import torch
import transformers
from huggingface_hub import snapshot_download

COMMAND = Path(__file__).resolve().parents[2] / "bin/tensorckpt"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M"
DIFFUSION_MODEL = "google/ddpm-cifar10-32"
TOKENS = torch.arange(100, 116).reshape(1, -1)


def run_convert(*arguments: object) -> None:
    subprocess.run([str(argument) for argument in (COMMAND, "convert", *arguments)], check=True)


def download_model(model: str, directory: Path) -> Path:
    return Path(shutil.copytree(snapshot_download(model), directory))


def check_conversion(source: Path, compute_output: Callable[[str], torch.Tensor], *flags: str) -> None:
    output_directory = source.with_name("converted")
    with torch.no_grad():
        expected = compute_output(str(source))
        run_convert(*flags, source, output_directory)
        assert torch.equal(compute_output(str(output_directory)), expected), "in a new directory"
        for _ in range(2):
            run_convert("--overwrite", *flags, source, source)
            assert torch.equal(compute_output(str(source)), expected), "in place"


def load_language_model(directory: str) -> torch.nn.Module:
    return transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)


def check_transformers(directory: Path) -> None:
    flags = "--cast=float32", "--max-shard-size=200m"
    check_conversion(
        download_model(LANGUAGE_MODEL, directory), lambda path: load_language_model(path)(TOKENS).logits, *flags
    )
    load_language_model(str(directory)).save_pretrained(directory)
    assert [file.name for file in directory.glob("*.safetensors")] == ["model.safetensors"], "a later save left shards"


def check_peft(directory: Path) -> None:
    config = peft.LoraConfig(r=8, lora_alpha=64, init_lora_weights=False)
    peft.get_peft_model(load_language_model(LANGUAGE_MODEL), config).save_pretrained(
        directory, safe_serialization=False
    )

    def compute_logits(path: str) -> torch.Tensor:
        return peft.PeftModel.from_pretrained(load_language_model(LANGUAGE_MODEL), path)(TOKENS).logits

    check_conversion(directory, compute_logits, "--max-shard-size=100k")


def check_diffusers(directory: Path) -> None:
    def denoise_sample(path: str) -> torch.Tensor:
        return diffusers.UNet2DModel.from_pretrained(path)(torch.ones(1, 3, 32, 32), 5).sample

    diffusers.UNet2DModel.from_pretrained(DIFFUSION_MODEL).save_pretrained(directory)
    check_conversion(directory, denoise_sample, "--max-shard-size=50m")


def check_pipeline(directory: Path) -> None:
    def generate_image(path: str) -> torch.Tensor:
        pipeline = diffusers.DiffusionPipeline.from_pretrained(path)
        return torch.tensor(pipeline(num_inference_steps=2, generator=torch.manual_seed(0), output_type="np").images)

    diffusers.DDPMPipeline.from_pretrained(DIFFUSION_MODEL).save_pretrained(directory, safe_serialization=False)
    check_conversion(directory, generate_image)


def check_sentence_transformers(directory: Path) -> None:
    def encode_sentence(path: str) -> torch.Tensor:
        return sentence_transformers.SentenceTransformer(path).encode("A sentence.", convert_to_tensor=True)

    check_conversion(
        download_model("sentence-transformers/distiluse-base-multilingual-cased-v2", directory), encode_sentence
    )


def check_timm(directory: Path) -> None:
    def compute_scores(path: str) -> torch.Tensor:
        return timm.create_model(f"local-dir:{path}", pretrained=True).eval()(torch.ones(1, 3, 64, 64))

    check_conversion(download_model("timm/resnet18.a1_in1k", directory), compute_scores)


def check_trainer(directory: Path) -> None:
    def train(steps: int, resume: bool) -> int:
        arguments = transformers.TrainingArguments(str(directory), max_steps=steps, save_steps=2, use_cpu=True)
        examples = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}] * 8
        trainer = transformers.Trainer(load_language_model("distilbert/distilgpt2"), arguments, train_dataset=examples)
        return int(trainer.train(resume_from_checkpoint=resume).global_step)

    train(2, resume=False)
    step = directory / "checkpoint-2"
    files = sorted(step.iterdir())
    run_convert("--overwrite", "--cast=bfloat16", step, step)
    assert sorted(step.iterdir()) == files and train(3, resume=True) == 3


CASES = [
    check_transformers,
    check_peft,
    check_diffusers,
    check_pipeline,
    check_sentence_transformers,
    check_timm,
    check_trainer,
]

if __name__ == "__main__":
    for case in CASES:
        if case.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            case(Path(sys.argv[1], case.__name__, "source").resolve())
            print(case.__name__, "passed", flush=True)
