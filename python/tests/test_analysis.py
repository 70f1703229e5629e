"""The analysis columns and adapter extraction, through Spark."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import tensorckpt

pytestmark = pytest.mark.usefixtures("spark")


def test_quantization_error_is_a_map_that_reports_read() -> None:
    weight = load_file("samples/base/model.safetensors")["lm_head.weight"].astype(np.float32)
    scales = np.abs(weight).max(axis=1, keepdims=True) / 127
    expected = np.linalg.norm(np.round(weight / scales) * scales - weight) / np.linalg.norm(weight)
    rows = tensorckpt.stats("samples/base", quantization_error=["int8", "nf4"], spectrum=True, include="lm_head")
    [row] = rows.collect()
    assert row.quantization_error["int8"] == pytest.approx(expected, rel=1e-3)
    assert row.spectral_norm == pytest.approx(np.linalg.norm(weight, 2), rel=1e-4)
    assert "Layers to keep in a wider type" in tensorckpt.report(rows).text


def test_extract_lora_recovers_a_merged_adapter(tmp_path: Path) -> None:
    tensorckpt.read("samples/base", adapter="samples/adapter").write.format("tensorckpt").save(str(tmp_path / "merged"))
    adapter = tensorckpt.extract_lora("samples/base", tmp_path / "merged", tmp_path / "adapter", rank=2)
    assert adapter.omitted == []
    assert adapter.held_fraction == pytest.approx(1, abs=1e-3)
    original = load_file("samples/adapter/adapter_model.safetensors")
    assert load_file(tmp_path / "adapter/adapter_model.safetensors").keys() == original.keys()
