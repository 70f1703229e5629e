"""Checks merges and averages against the unmerged adapters of the installed PEFT.

Usage: peft_merges.py SCRATCH_DIRECTORY COMMAND...
For example: peft_merges.py /tmp/merges bin/tensorckpt
"""

import subprocess
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as tf

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 64, "num_key_value_heads": 2, "head_dim": 8}
VISION = SIZES | {"image_size": 8, "patch_size": 4}
TOKEN_IDS = torch.tensor([[3, 5, 7, 9, 11]])


def create_models() -> Iterator[tuple[tf.PreTrainedModel, str, str]]:
    """Yields a model, its embedding's module name and its head's module name."""
    yield tf.LlamaForCausalLM(tf.LlamaConfig(**TEXT, tie_word_embeddings=True)), "embed_tokens", "lm_head"
    yield tf.GPT2LMHeadModel(tf.GPT2Config(n_embd=16, n_layer=1, n_head=2, vocab_size=64)), "wte", "lm_head"
    yield tf.GPTNeoXForCausalLM(tf.GPTNeoXConfig(**SIZES, vocab_size=64)), "embed_in", "lm_head"
    yield tf.BertForMaskedLM(tf.BertConfig(**SIZES, vocab_size=64)), "word_embeddings", "decoder"
    yield tf.BioGptForCausalLM(tf.BioGptConfig(**SIZES, vocab_size=64)), "embed_tokens", "output_projection"
    gemma = tf.Gemma3Config(text_config=TEXT, vision_config=VISION, mm_tokens_per_image=4)
    yield tf.Gemma3ForConditionalGeneration(gemma), "embed_tokens", "lm_head"
    t5 = tf.T5Config(d_model=16, d_ff=32, d_kv=8, num_layers=1, num_heads=2, vocab_size=64)
    yield tf.T5ForConditionalGeneration(t5), "embed_tokens", "lm_head"
    bart = tf.BartConfig(d_model=16, encoder_layers=1, decoder_layers=1, vocab_size=64)
    yield tf.BartForConditionalGeneration(bart), "embed_tokens", "lm_head"


def list_linear_layers(model: torch.nn.Module) -> list[str]:
    return [name for name, module in model.named_modules() if type(module) in (torch.nn.Linear, tf.Conv1D)]


def list_settings(layers: list[str], embedding: str, head: str) -> dict[str, dict[str, Any]]:
    linear = next(name for name in layers if "vision" not in name)
    return {
        "saved_embedding": {"target_modules": [linear], "modules_to_save": [embedding]},
        "saved_head": {"target_modules": [linear], "modules_to_save": [head]},
        "saved_tied": {"target_modules": [linear], "modules_to_save": [embedding], "ensure_weight_tying": True},
        "lora_embedding": {"target_modules": [embedding]},
        "lora_head": {"target_modules": [head]},
        "lora_tied": {"target_modules": [embedding], "ensure_weight_tying": True},
        "all_layers": {"target_modules": [*layers, head]},
        "mixed": {"target_modules": [head], "modules_to_save": [embedding]},
    }


def create_lora_config(**settings: Any) -> peft.LoraConfig:
    return peft.LoraConfig(**{"r": 2, "lora_alpha": 4} | settings)


def list_recipes() -> Iterator[tuple[str, tf.PreTrainedModel, peft.PeftConfig]]:
    """Yields models that transformers renames or converts as it loads them, and the methods other than LoRA."""
    experts = TEXT | {"num_experts_per_tok": 2, "num_local_experts": 3}
    qwen_moe = tf.Qwen3MoeForCausalLM(tf.Qwen3MoeConfig(**experts, moe_intermediate_size=8))
    qwen_vl = tf.Qwen2_5_VLConfig(
        text_config=TEXT | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}},
        vision_config={"depth": 1, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 16},
    )
    llava = tf.LlavaConfig(text_config=tf.LlamaConfig(**TEXT), vision_config=tf.CLIPVisionConfig(**VISION))
    gemma = tf.Gemma3Config(text_config=TEXT, vision_config=VISION, mm_tokens_per_image=4)
    for model in (
        qwen_moe,
        tf.MixtralForCausalLM(tf.MixtralConfig(**experts | {"intermediate_size": 16})),
        tf.Qwen2_5_VLForConditionalGeneration(qwen_vl),
        tf.LlavaForConditionalGeneration(llava),
        tf.Gemma3ForConditionalGeneration(gemma),
        tf.ViTForImageClassification(tf.ViTConfig(**VISION)),
        tf.SwinForImageClassification(
            tf.SwinConfig(image_size=8, embed_dim=8, depths=[1], num_heads=[2], window_size=2)
        ),
    ):
        yield "all-linear", model, create_lora_config(target_modules="all-linear")
    llama4 = tf.Llama4TextConfig(**experts | {"intermediate_size": 16}, intermediate_size_mlp=32)
    for model in (tf.GraniteMoeForCausalLM(tf.GraniteMoeConfig(**experts)), tf.Llama4ForCausalLM(llama4)):
        parameters = ["experts.gate_up_proj", "experts.down_proj"]
        yield "parameters", model, create_lora_config(target_modules=[], target_parameters=parameters)
    yield "saved-experts", qwen_moe, create_lora_config(target_modules=["q_proj"], modules_to_save=["experts"])
    llama = tf.LlamaForCausalLM(tf.LlamaConfig(**TEXT, tie_word_embeddings=True))
    for index, tokens in enumerate(
        [{"lm_head": [3]}, {"embed_tokens": [3], "lm_head": [5, 4]}, {"embed_tokens": [3], "lm_head": [3]}]
    ):
        yield f"tokens-{index}", llama, create_lora_config(target_modules=["q_proj"], trainable_token_indices=tokens)
    yield "only-tokens", llama, peft.TrainableTokensConfig(token_indices=[5, 3])
    gpt2 = tf.GPT2LMHeadModel(tf.GPT2Config(n_embd=16, n_layer=1, n_head=2, vocab_size=64))
    yield "ia3", gpt2, peft.IA3Config(target_modules=["c_attn", "c_proj"], feedforward_modules=["c_proj"])
    resnet = tf.ResNetForImageClassification(tf.ResNetConfig(embedding_size=16, hidden_sizes=[64], depths=[1]))
    yield "ia3", resnet, peft.IA3Config(target_modules=".*convolution", feedforward_modules=".*1.convolution")
    for is_tucker in (False, True):
        settings = {"r": 1, "alpha": 3, "target_modules": ["convolution"], "use_effective_conv2d": is_tucker}
        yield f"loha-{is_tucker}", resnet, peft.LoHaConfig(**settings)
        yield f"lokr-{is_tucker}", resnet, peft.LoKrConfig(**settings, decompose_both=True)


def compute_logits(model: torch.nn.Module) -> torch.Tensor:
    if model.main_input_name == "pixel_values":
        return model.eval()(pixel_values=torch.linspace(-1, 1, 192).reshape(1, 3, 8, 8)).logits
    decoder_inputs = {"decoder_input_ids": TOKEN_IDS} if model.config.is_encoder_decoder else {}
    return model.eval()(input_ids=TOKEN_IDS, **decoder_inputs).logits


def save_adapter(base: tf.PreTrainedModel, directory: Path, config: peft.PeftConfig) -> torch.nn.Module:
    adapted = peft.get_peft_model(base, config)
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter += 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained(directory)
    return adapted


def run_command(*arguments: object) -> str:
    """Returns the error message, or "" on success."""
    result = subprocess.run([*sys.argv[2:], *map(str, arguments)], capture_output=True, text=True, check=False)
    return result.stderr.strip() if result.returncode else ""


def list_tying_cases() -> Iterator[tuple[str, tf.PreTrainedModel, peft.PeftConfig]]:
    for model, embedding, head in create_models():
        for case, settings in list_settings(list_linear_layers(model), embedding, head).items():
            yield case, model, create_lora_config(**settings)


def check_merges(root: Path) -> Iterator[tuple[str, float | str]]:
    for case, model, config in chain(list_recipes(), list_tying_cases()):
        label = model.config.model_type
        base, adapter, output = (root / label / name for name in ("base", case, f"{case}-merged"))
        model.save_pretrained(base)
        load_model = type(model).from_pretrained
        try:
            expected = compute_logits(save_adapter(load_model(base), adapter, config))
        except (RuntimeError, ValueError) as failure:
            print("skipped", label, case, "because PEFT cannot run it:", failure, flush=True)
            continue
        if message := run_command("convert", "--adapter", adapter, base, output):
            yield f"{label} {case}", message
            continue
        merged, loading = load_model(output, output_loading_info=True)
        error = (compute_logits(merged) - expected).abs().max().item()
        yield f"{label} {case}", float("inf") if loading["missing_keys"] or loading["unexpected_keys"] else error


def check_average(root: Path) -> Iterator[tuple[str, float | str]]:
    def load_base() -> tf.PreTrainedModel:
        return tf.LlamaForCausalLM.from_pretrained(root / "llama/base")

    def load_deltas(adapter: Path) -> dict[str, torch.Tensor]:
        modules = peft.PeftModel.from_pretrained(load_base(), adapter).named_modules()
        return {name: it.get_delta_weight("default") for name, it in modules if hasattr(it, "get_delta_weight")}

    save_adapter(
        load_base(), root / "a", create_lora_config(target_modules=["q_proj", "embed_tokens"], use_rslora=True)
    )
    save_adapter(
        load_base(),
        root / "b",
        create_lora_config(target_modules="all-linear", r=3, rank_pattern={"v_proj": 5}, alpha_pattern={"q_proj": 9}),
    )
    if message := run_command("average", "--weights", "0.7,-2", root / "a", root / "b", root / "sum"):
        yield "average", message
        return
    first, second, actual = (load_deltas(root / name) for name in ("a", "b", "sum"))
    assert actual.keys() == first.keys() | second.keys(), sorted(actual)
    errors = (actual[name] - 0.7 * first.get(name, 0) + 2 * second.get(name, 0) for name in actual)
    yield "average", max(error.abs().max().item() for error in errors)


def main() -> int:
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    root, failure_count = Path(sys.argv[1]), 0
    for check in (check_merges, check_average):
        for case, result in check(root):
            is_wrong = isinstance(result, float) and not result < 1e-4
            failure_count += is_wrong
            print("WRONG" if is_wrong else "rejected" if isinstance(result, str) else "ok", case, result, flush=True)
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
