"""What must work on every Spark and JDK, and over Spark Connect."""

from pathlib import Path

import ml_dtypes  # noqa: F401 (lets safetensors load bfloat16)
import numpy as np
import pytest
from pyspark.sql import SparkSession
from safetensors.numpy import load_file, save_file

import tensorckpt
from tensorckpt import functions as T

pytestmark = pytest.mark.usefixtures("spark")
QUERY = "model.layers.3.self_attn.q_proj.weight"


def load_sample(name: str) -> dict[str, np.ndarray]:
    return {key: array.astype(np.float64) for key, array in load_file(f"samples/{name}/model.safetensors").items()}


def test_functions_work_before_any_read(spark: SparkSession) -> None:
    """It runs first, so that over Spark Connect the server has no jar yet."""
    assert spark.range(1).select(T.tensor_norms(T.tensor_of([3, 4], [1, 2]), 0)).collect()[0][0] == [5]


def test_show_truncates_data(capsys: pytest.CaptureFixture[str]) -> None:
    tensorckpt.read("samples/base").where("name = 'lm_head.weight'").show(truncate=False)
    shown = capsys.readouterr().out
    assert "lm_head.weight" in shown
    assert len(shown) < 3000


def test_filters_prune_while_planning(capsys: pytest.CaptureFixture[str]) -> None:
    tensorckpt.read("samples/base").where("name RLIKE 'norm' AND size(shape) = 1").explain()
    assert f": {sum('norm' in name for name in load_sample('base'))} rows" in capsys.readouterr().out


def test_stats_agree_with_numpy() -> None:
    rows = tensorckpt.stats("samples/tuned").collect()
    assert {row.name: row.std for row in rows} == pytest.approx({k: v.std() for k, v in load_sample("tuned").items()})


def test_diff_agrees_with_numpy() -> None:
    base, tuned = load_sample("base"), load_sample("tuned")
    rows = tensorckpt.diff("samples/base", "samples/tuned").collect()
    expected = {name: np.linalg.norm(tuned[name] - base[name]) for name in base}
    assert {row.name: row.l2_diff for row in rows} == pytest.approx(expected)


def test_files_and_metadata_views() -> None:
    files = tensorckpt.read("samples/base", view="files").collect()
    assert sorted(row.status for row in files) == ["ok", "skipped"]
    assert [(row.key, row.value) for row in tensorckpt.read("samples/base", view="metadata").collect()] == [
        ("format", "pt")
    ]


def test_nested_state_dict_from_chunks() -> None:
    state = tensorckpt.to_state_dict("samples/base", nested=True, chunk_bytes=1000)
    assert len(state["model"]["layers"]) == 4
    np.testing.assert_array_equal(
        state["model"]["layers"][3]["self_attn"]["q_proj"]["weight"], load_sample("base")[QUERY]
    )


def test_functions_agree_with_numpy() -> None:
    weight, t = load_sample("base")[QUERY], T.tensor()
    image, kernel = T.tensor_reshape(t, [1, 1, 32, -1]), T.tensor_of([2], [1, 1, 1, 1])
    cases = [
        (T.tensor_matmul(t, T.tensor_transpose(t, [1, 0])), weight @ weight.T),
        (T.tensor_add(t, T.tensor_cast(t, "float32"), 2), 3 * weight),
        (T.tensor_conv(image, kernel, strides=(2, 4)), 2 * weight[None, None, ::2, ::4]),
        (T.tensor_im2col(image, kernel_shape=(1, 1)), weight.reshape(1, 1, -1)),
        (T.tensor_values(t), weight.ravel()),
        (T.tensor_norms(t, 0), np.linalg.norm(weight, axis=1)),
        (T.tensor_singular_values(t, 2), np.linalg.svd(weight)[1][:2]),
    ]
    [row] = tensorckpt.read("samples/base").where(f"name = '{QUERY}'").select(*(case[0] for case in cases)).collect()
    for actual, (_, expected) in zip(row, cases, strict=True):
        values = actual if isinstance(actual, list) else tensorckpt.to_numpy(actual).astype(np.float64)
        np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-7)


def test_sql_reads_path_as_table(spark: SparkSession) -> None:
    assert len(spark.sql("SELECT name FROM tensorckpt.`samples/base`").collect()) == len(load_sample("base"))


def test_table_function(spark: SparkSession) -> None:
    query = "SELECT DISTINCT status FROM tensorckpt('diff', 'samples/tuned', map('base', 'samples/base'))"
    assert {row.status for row in tensorckpt.attach(spark).sql(query).collect()} == {"equal", "changed"}


def test_partitioned_write(tmp_path: Path) -> None:
    tensorckpt.read("samples/base").selectExpr("*", "size(shape) AS rank").write.format("tensorckpt").save(
        str(tmp_path), partitionBy="rank"
    )
    assert QUERY in load_file(tmp_path / "rank=2/model.safetensors")


def test_output_loads_with_safetensors(tmp_path: Path) -> None:
    weight = np.arange(6, dtype=np.float32).reshape(2, 3)
    tensorckpt.from_numpy({"fc": [{"weight": weight.T}]}).write.format("tensorckpt").save(str(tmp_path / "out"))
    [shard] = tmp_path.glob("out/*.safetensors")
    np.testing.assert_array_equal(load_file(shard)["fc.0.weight"], weight.T)


def test_large_tensors_are_computed_on_and_written(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    weight = np.random.default_rng(0).standard_normal((600, 300), np.float32)
    save_file({"w": weight}, tmp_path / "in.safetensors")
    probe = tensorckpt.from_numpy({"probe": weight[0]}).select(T.tensor().alias("probe"))
    joined = tensorckpt.read(tmp_path / "in.safetensors").crossJoin(probe.hint("broadcast"))
    for index, (rows, other) in enumerate([(joined, "probe"), (joined.drop("probe"), T.tensor())]):
        sums = rows.select("name", T.tensor_add(T.tensor(), other).alias("sum")).select("name", "sum.*")
        sums.explain()
        assert "(by the functions)" in capsys.readouterr().out
        sums.write.format("tensorckpt").save(str(tmp_path / str(index)))
    np.testing.assert_array_equal(load_file(tmp_path / "0/model.safetensors")["w"], weight + weight[0])
    np.testing.assert_array_equal(load_file(tmp_path / "1/model.safetensors")["w"], 2 * weight)


def test_report_names_the_first_bad_step() -> None:
    report = tensorckpt.report(tensorckpt.consecutive("samples/run"))
    assert not report.clean
    assert "First bad step: 400, where model.layers.2.self_attn.q_proj.weight" in report.text
    assert "<svg" in report._repr_html_()


def test_error_names_corrupt_file(tmp_path: Path) -> None:
    (tmp_path / "cut.safetensors").write_bytes(Path("samples/base/model.safetensors").read_bytes()[:-1])
    with pytest.raises(Exception, match="cut.safetensors.*truncated"):
        tensorckpt.stats(tmp_path).collect()
