"""Checks the verdicts on healthy and broken runs of the installed transformers Trainer.

Usage: trainer_runs.py SCRATCH_DIRECTORY COMMAND...
For example: trainer_runs.py /tmp/runs bin/tensorckpt
Runs that already exist in SCRATCH_DIRECTORY are reused.
"""

import json
import math
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
import transformers as tf

STEP_COUNT = 120
SAVE_INTERVAL = 20
FAULT_STEP = 80
VOCABULARY_SIZE = 64
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": VOCABULARY_SIZE}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}


@dataclass
class Scenario:
    """A run, and the kind and the possible steps of its expected finding. A healthy run has no `kind`."""

    kind: str | None = None
    steps: tuple[int, ...] = (FAULT_STEP,)
    arguments: dict[str, Any] = field(default_factory=dict)
    inject_fault: Callable[[Any, Any], object] = lambda model, optimizer: None
    fault_step: int = FAULT_STEP
    dtype: torch.dtype = torch.float32
    damage_step: Callable[[Path], object] = lambda directory: None


class FaultInjector(tf.TrainerCallback):
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario

    def on_step_end(self, args: Any, state: Any, control: Any, **components: Any) -> None:
        if state.global_step == self.scenario.fault_step:
            with torch.no_grad():
                self.scenario.inject_fault(components["model"], components["optimizer"])


def create_model(architecture: str) -> Any:
    if architecture == "mixture":
        return tf.MixtralForCausalLM(tf.MixtralConfig(**SIZES, **HEADS, num_local_experts=8, num_experts_per_tok=1))
    model = tf.LlamaForCausalLM(tf.LlamaConfig(**SIZES, **HEADS))
    if architecture == "dense":
        return model
    model.lm_head.weight.data.normal_(std=0.3)
    return peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))


def create_dataset() -> list[dict[str, torch.Tensor]]:
    """Returns sequences of a Markov chain, so that the loss falls to a positive, noisy level."""
    transitions = (3 * torch.randn(VOCABULARY_SIZE, VOCABULARY_SIZE)).softmax(1)
    columns = [torch.randint(VOCABULARY_SIZE, (1024,))]
    for _ in range(11):
        columns.append(torch.multinomial(transitions[columns[-1]], 1)[:, 0])
    return [{"input_ids": row, "labels": row} for row in torch.stack(columns, 1)]


def find_matrix(model: Any) -> torch.Tensor:
    return next(it for name, it in model.named_parameters() if "1.self_attn.o_proj" in name and it.requires_grad)


def freeze_first_layer(model: Any, optimizer: Any) -> None:
    for name, parameter in model.named_parameters():
        if "layers.0." in name:
            parameter.requires_grad_(False)


def remove_tensor(directory: Path) -> None:
    file = next(directory.glob("*model.safetensors"))
    safetensors.torch.save_file(dict(list(safetensors.torch.load(file.read_bytes()).items())[1:]), file)


def clear_directory(directory: Path) -> None:
    shutil.rmtree(directory)
    directory.mkdir()


def list_scenarios(architecture: str) -> Iterator[tuple[str, Scenario]]:
    def reinitialize_matrix(model: Any, optimizer: Any) -> None:
        find_matrix(model).normal_(std=0.1 if architecture == "lora" else 0.02)

    def maximize_loss(model: Any, optimizer: Any) -> None:
        for group in optimizer.param_groups:
            group["maximize"] = True

    yield "warm_up_and_decay", Scenario(arguments={"warmup_steps": 50, "lr_scheduler_type": "cosine"})
    yield "noisy_loss", Scenario(arguments={"per_device_train_batch_size": 1, "logging_steps": 1})
    restarts = {"lr_scheduler_type": "cosine_with_restarts", "lr_scheduler_kwargs": {"num_cycles": 2}}
    yield "restarts", Scenario(arguments=restarts | {"save_steps": 10})
    yield "loss_climbs", Scenario("diverged_loss", (80, 100), inject_fault=maximize_loss, fault_step=61)
    yield "zeroed", Scenario("zeroed", inject_fault=lambda model, _: find_matrix(model).zero_())
    yield "reinitialized", Scenario("reinitialized", inject_fault=reinitialize_matrix, fault_step=FAULT_STEP - 2)
    yield "frozen", Scenario("frozen", (80, 100), inject_fault=freeze_first_layer, fault_step=60)
    yield "never_updated", Scenario("never_updated", (40, 60), {"learning_rate": 0.0, "max_steps": 60})
    if architecture != "dense":
        return
    yield "frozen_from_the_start", Scenario(inject_fault=freeze_first_layer, fault_step=1)
    yield "uneven_last_step", Scenario(arguments={"max_steps": 61, "lr_scheduler_type": "cosine"})
    yield "bfloat16", Scenario(dtype=torch.bfloat16)
    yield "lost_updates", Scenario("lost_updates", (40, 60), {"learning_rate": 2e-6}, dtype=torch.bfloat16)
    yield "reinitialized_early", Scenario("reinitialized", (40,), inject_fault=reinitialize_matrix, fault_step=40)
    yield "nan", Scenario("nonfinite", inject_fault=lambda model, _: find_matrix(model).fill_(math.nan))
    yield "removed", Scenario("tensors_removed", damage_step=remove_tensor)
    yield "empty_step", Scenario("incomplete_step", damage_step=clear_directory)
    yield "sidecar", Scenario("damaged_sidecar", damage_step=lambda it: (it / "trainer_state.json").write_text("{"))


def train_model(architecture: str, scenario: Scenario, output_directory: Path) -> None:
    tf.set_seed(0)
    defaults: dict[str, object] = {"max_steps": STEP_COUNT, "save_steps": SAVE_INTERVAL, "logging_steps": 5}
    defaults |= {"learning_rate": 3e-3, "lr_scheduler_type": "constant"}
    defaults |= {"per_device_train_batch_size": 4, "use_cpu": True}
    arguments = tf.TrainingArguments(str(output_directory), disable_tqdm=True, **defaults | scenario.arguments)
    model = create_model(architecture).to(scenario.dtype)
    trainer = tf.Trainer(model, arguments, train_dataset=create_dataset(), callbacks=[FaultInjector(scenario)])
    trainer.remove_callback(tf.PrinterCallback)
    trainer.train()
    scenario.damage_step(output_directory / f"checkpoint-{FAULT_STEP}")


def main() -> int:
    scratch_directory, command = Path(sys.argv[1]), sys.argv[2:]
    torch.set_num_threads(1)
    scenarios = {}
    for architecture in ("dense", "lora", "mixture"):
        for label, scenario in list_scenarios(architecture):
            name = f"{architecture}_{label}"
            scenarios[name] = scenario
            if not (scratch_directory / name).exists():
                train_model(architecture, scenario, scratch_directory / name)
    flags = ["diff", "--consecutive", "--findings", "--json", str(scratch_directory)]
    output = subprocess.run([*command, *flags], stdout=subprocess.PIPE, text=True, check=False).stdout
    findings = [row for row in map(json.loads, output.splitlines()) if row["severity"] != "note"]
    failure_count = 0
    for name, scenario in scenarios.items():
        actual = {(row["kind"], row["step"]) for row in findings if f"/{name}/" in row["checkpoint"]}
        steps = [step for kind, step in actual if kind == scenario.kind]
        has_passed = min(steps, default=None) in scenario.steps if scenario.kind else not actual
        failure_count += not has_passed
        print("ok  " if has_passed else "FAIL", name, sorted(actual, key=str))
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
