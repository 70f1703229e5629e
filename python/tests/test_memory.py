import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from pyspark.sql import SparkSession

import tensorckpt
from tensorckpt._encoding import DTYPES, NATIVE_LAYOUT_DTYPES

pytestmark = pytest.mark.usefixtures("spark")


def test_state_dict_and_module_stand_for_paths() -> None:
    state = tensorckpt.to_state_dict("samples/base", widen=False)
    state["model.norm.weight"][3] = np.nan

    class Module(SimpleNamespace):
        def state_dict(self) -> dict:
            return state

    assert [row.name for row in tensorckpt.diff("samples/base", state).where("status = 'changed'").collect()] == [
        "model.norm.weight"
    ]
    assert tensorckpt.summary(Module()).first().verdict == "failed"
    with pytest.raises(TypeError, match="not int"):
        tensorckpt.stats(7)  # type: ignore[arg-type]


def test_every_dtype_keeps_its_bytes() -> None:
    state = {
        name: np.arange(1, 7).reshape(2, 3).T.astype(DTYPES[name]) for name in NATIVE_LAYOUT_DTYPES - {"complex128"}
    }
    rows = tensorckpt.read(state | {"comment": "text"}).collect()
    assert {row.dtype: (row.shape, bytes(row.data)) for row in rows} == {
        name: ([3, 2], array.tobytes()) for name, array in state.items()
    }


def test_copy_lasts_until_no_view_reads_it(spark: SparkSession) -> None:
    tensorckpt.stats({"w": np.ones(3, np.float32)}).createTempView("in_memory")
    rdd = tensorckpt.stats({"w": np.arange(7.0)}).rdd
    state = {"other": np.ones(1)}
    tensorckpt.read(state)
    file, mean = spark.sql("SELECT checkpoint, mean FROM in_memory").first()
    assert mean == 1
    spark.catalog.dropTempView("in_memory")
    deadline = time.monotonic() + 30
    while Path(file.removeprefix("file:")).exists():
        assert time.monotonic() < deadline
        tensorckpt.read(state).count()
    assert rdd.first().max == 6


def test_unchanged_model_is_saved_once_and_eager_calls_keep_nothing(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("TENSORCKPT_SHARED_DIRECTORY", str(tmp_path))
    state = {"w": np.arange(5.0)}
    assert tensorckpt.to_state_dict(state, nested=True)["w"][4] == 4
    with pytest.raises(KeyError):
        tensorckpt.to_numpy(state, "absent")
    with pytest.raises(ValueError, match="unsupported dtype"):
        tensorckpt.diff({"w": np.array([None])}, state)
    with pytest.raises(TypeError, match="unknown option"):
        tensorckpt.stats(state, sha265=True)  # type: ignore[call-arg]
    assert not list(tmp_path.iterdir())

    before, rows = tensorckpt.stats(state), tensorckpt.read(state)
    assert len(list(tmp_path.iterdir())) == 1
    state["w"][4] = 9
    assert (tensorckpt.stats(state).first().max, before.first().max, rows.first().numel) == (9, 4, 5)


@pytest.mark.parametrize("rows", [[1, 5, 9], (30, -1, 2, 3, 2), np.array([7]), [], slice(None, None, -3)], ids=str)
def test_to_numpy_takes_any_indices(rows: Any) -> None:
    stored = np.arange(40 * 7).reshape(40, 7).astype(ml_dtypes.bfloat16)
    actual = tensorckpt.to_numpy({"w": stored}, "w", rows=rows, widen=False, chunk_bytes=100)
    np.testing.assert_array_equal(actual, stored[rows if isinstance(rows, slice) else list(rows)], strict=True)
