"""Models in memory, with the real libraries. Skipped unless torch, transformers and peft are installed."""

import copy
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from pyspark.sql import SparkSession

import tensorckpt
from tensorckpt import functions as T

os.environ["HF_HUB_OFFLINE"] = "1"
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
pytestmark = pytest.mark.usefixtures("spark")
QUERY = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture
def snapshot_directory(monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("TENSORCKPT_SHARED_DIRECTORY", directory)
        yield Path(directory)


def create_model(architecture: str = "Llama", seed: int = 0) -> Any:
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = getattr(transformers, f"{architecture}Config")(
        vocab_size=64, num_key_value_heads=4, tie_word_embeddings=True, **sizes
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def get_verdict(base: Any, model: Any) -> str:
    [row] = tensorckpt.summary(model, base=base).collect()
    return row.verdict


def list_changed(base: Any, model: Any) -> list[str]:
    return [row.name for row in tensorckpt.diff(base, model).where("status != 'equal'").collect()]


def change_one_value(tensor: Any) -> None:
    tensor.data.view(-1)[3] += 0.01


@pytest.mark.parametrize("architecture", ["Llama", "Mixtral"])
def test_module_equals_its_saved_directory_until_a_value_changes(architecture: str, tmp_path: Path) -> None:
    model = create_model(architecture)
    model.save_pretrained(tmp_path)
    assert "The same model" in tensorckpt.report(tensorckpt.diff(tmp_path, model)).text
    assert get_verdict(model, model) == "identical"
    assert get_verdict(tmp_path, model.state_dict()) in ("identical", "equivalent")
    change_one_value(model.get_parameter(QUERY))
    assert list_changed(tmp_path, model) == [QUERY]
    assert get_verdict(model, tmp_path) not in ("identical", "equivalent")


def test_head_that_is_no_longer_tied_is_compared(tmp_path: Path) -> None:
    model = create_model()
    model.save_pretrained(tmp_path)
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    change_one_value(model.lm_head.weight)
    assert list_changed(tmp_path, model) == ["lm_head.weight"]


@pytest.mark.parametrize("is_wrapped", [True, False], ids=["get_peft_model", "add_adapter"])
def test_peft_model_is_its_base_with_its_adapter(is_wrapped: bool, tmp_path: Path) -> None:
    model = create_model()
    model.save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], modules_to_save=["model.norm"], init_lora_weights=False)
    if is_wrapped:
        model = peft.get_peft_model(model, config)
    else:
        model.add_adapter(config)
    model.save_pretrained(tmp_path / "adapter")
    parameters = {name.removeprefix("base_model.model."): value for name, value in model.named_parameters()}
    queries = [QUERY.replace(".1.", ".0."), QUERY]
    assert get_verdict(tmp_path / "adapter", model) == "identical"
    assert sorted(list_changed(tmp_path / "base", model)) == queries
    merged = tensorckpt.to_numpy(tmp_path / "base", QUERY, adapter=tmp_path / "adapter")
    np.testing.assert_array_equal(tensorckpt.to_numpy(model, QUERY), merged)
    np.testing.assert_array_equal(tensorckpt.to_numpy(tmp_path / "base", QUERY, adapter=model), merged)

    change_one_value(parameters["model.layers.1.self_attn.q_proj.lora_B.default.weight"])
    change_one_value(parameters["model.norm.modules_to_save.default.weight"])
    assert sorted(list_changed(tmp_path / "adapter", model)) == [QUERY, "model.norm.weight"]
    parameters["model.layers.0.mlp.up_proj.weight"].data[0, 0] = torch.nan
    assert tensorckpt.summary(model).first().verdict == "failed"
    with pytest.raises(ValueError, match="merge_and_unload"):
        tensorckpt.stats(model, tmp_path / "base")


def test_merged_or_disabled_adapter_is_not_applied(tmp_path: Path) -> None:
    base = create_model()
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    model = peft.get_peft_model(copy.deepcopy(base), config, adapter_name="style")
    assert len(list_changed(base, model)) == 2
    with model.disable_adapter():
        assert list_changed(base, model) == []
    merged = copy.deepcopy(model).merge_and_unload()
    model.merge_adapter()
    assert list_changed(merged, model) == []


def test_adapter_state_that_files_cannot_express_is_rejected() -> None:
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    model = peft.get_peft_model(create_model(), config)
    model.get_base_model().model.layers[0].self_attn.q_proj.set_scale("default", 0.5)
    with pytest.raises(ValueError, match="scaling of .*layers.0.self_attn.q_proj is 2.0"):
        tensorckpt.stats(model)
    model.add_adapter("other", peft.LoraConfig(r=2, target_modules=["v_proj"]))
    model.merge_adapter()
    with pytest.raises(ValueError, match="merged into only some"):
        tensorckpt.stats(model)


def test_training_state_equals_its_torch_file(tmp_path: Path) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(4, 8)).square().sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3, "seed": np.arange(3)}
    torch.save(state, tmp_path / "state.pt")
    assert get_verdict(tmp_path / "state.pt", state) == "identical"
    assert tensorckpt.stats(state).where("name = 'optimizer.state.0.exp_avg'").first().role == "training_state"
    assert tensorckpt.summary(model).first().verdict == "clean"


def test_views_and_parameters_keep_their_values() -> None:
    matrix = torch.arange(120.0).reshape(12, 10)
    state = {
        "transposed": matrix.T,
        "strided": matrix[1::2, ::3],
        "expanded": matrix[0].expand(11, 10),
        "parameter": torch.nn.Parameter(matrix.bfloat16()),
        "scalar": matrix[3, 3],
    }
    loaded = tensorckpt.to_torch(state)
    rows = {row.name: row for row in tensorckpt.from_numpy(state).collect()}
    for name, expected in state.items():
        torch.testing.assert_close(loaded[name], expected, rtol=0, atol=0)
        torch.testing.assert_close(tensorckpt.to_torch(rows[name]), expected, rtol=0, atol=0)
    for indices in ([1, 5, 9], torch.tensor([9, 1])):
        actual = tensorckpt.to_numpy(state, "parameter", rows=indices)
        np.testing.assert_array_equal(actual, matrix[indices].numpy(), strict=True)


def test_meta_tensor_is_rejected_by_name(snapshot_directory: Path) -> None:
    model = create_model().to("meta")
    for value in (model, model.state_dict()):
        with pytest.raises(ValueError, match="model.embed_tokens.weight.*meta"):
            tensorckpt.stats(value)
    with pytest.raises(ValueError, match="model.embed_tokens.weight.*meta"):
        tensorckpt.from_numpy(model.state_dict())
    assert not list(snapshot_directory.iterdir())


def test_every_function_takes_a_module(spark: SparkSession, tmp_path: Path) -> None:
    base, unrelated = create_model().float(), create_model(seed=1).float()
    tuned = copy.deepcopy(base)
    tuned.get_parameter(QUERY).data += 0.001 * torch.randn(32, 1) @ torch.randn(1, 32)
    expected = tuned.get_parameter(QUERY).detach().numpy()

    steps = tensorckpt.consecutive(base, tuned, tuned).where("status = 'changed'").collect()
    assert [(row.step, row.name) for row in steps] == [(1, QUERY)]
    assert not tensorckpt.findings(tuned).where("severity = 'error'").collect()
    nearest = tensorckpt.relatives(base, unrelated, tuned, top=1).where("checkpoint LIKE '%in-memory-0%'").first()
    assert "in-memory-2" in str(nearest)
    assert tensorckpt.extract_lora(base, tuned, tmp_path / "adapter", rank=1).held_fraction == pytest.approx(1, 1e-3)
    difference = tensorckpt.to_numpy(tuned, QUERY, plus=base, weights=[1, -1])
    np.testing.assert_allclose(difference, expected - base.get_parameter(QUERY).detach().numpy(), atol=1e-7)
    [(loaded,)] = spark.range(1).select(T.tensor_load(tuned, QUERY)).collect()
    np.testing.assert_array_equal(tensorckpt.to_numpy(loaded), expected)
    tensorckpt.read(tuned).write.format("tensorckpt").save(str(tmp_path / "written"))
    np.testing.assert_array_equal(tensorckpt.to_numpy(tmp_path / "written", QUERY), expected)
