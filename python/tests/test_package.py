import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import py4j.java_gateway
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from safetensors.numpy import save_file

import tensorckpt
from tensorckpt import functions as T
from tensorckpt._encoding import DTYPES
from tensorckpt._gather import gather_arrays
from tensorckpt._options import _KEYWORDS, to_spark_options
from tensorckpt._transfer import stream_rows

pytestmark = pytest.mark.usefixtures("spark")


def test_keywords_become_the_readers_options() -> None:
    keywords = {"on_error": "row", "base_remap": {"^a": "", "b": "c"}, "quantiles": (0.1, 0.5), "sha256": True}
    assert to_spark_options(keywords | {"cast": None, "options": {"fs.s3a.path_style": False}}) == {
        "onError": "row",
        "base.remap": "^a => \nb => c",
        "quantiles": "0.1,0.5",
        "sha256": "true",
        "fs.s3a.path_style": "false",
    }
    with pytest.raises(TypeError, match="sha265.*sha256"):
        to_spark_options({"sha265": True})


def test_configure_keeps_other_jars_and_adds_its_own_once() -> None:
    builder = tensorckpt.configure(tensorckpt.configure(SparkSession.Builder().config("spark.jars", "other.jar")))
    assert builder._options["spark.jars"] == f"other.jar,{Path(tensorckpt.jar()).as_uri()}"


def test_configure_keeps_what_spark_defaults_set(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "spark-defaults.conf").write_text("# spark.jars old.jar\nspark.sql.extensions = a.A,\\\n  b.B\n")
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    settings = tensorckpt.configure(SparkSession.Builder())._options
    assert settings["spark.sql.extensions"] == "a.A,b.B,io.tensorckpt.spark.TensorckptExtensions"
    assert settings["spark.jars"] == Path(tensorckpt.jar()).as_uri()


def test_omits_tensor_with_missing_chunk() -> None:
    chunks = tensorckpt.read("samples/base", view="chunks", chunk_bytes="2k")
    arrays = gather_arrays(chunks.where("name != 'lm_head.weight' OR offset > 0"))
    assert len(arrays) == 38
    assert "lm_head.weight" not in arrays


def test_spool_files_are_deleted(spark: SparkSession, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows = tensorckpt.read("samples/base").select("name", "data")
    streamed = stream_rows(rows)
    first = next(streamed)
    assert list(tmp_path.glob("tensorckpt-*/*"))
    assert [first, *streamed] == [(name, bytes(data)) for name, data in rows.collect()]
    assert not list(tmp_path.iterdir())
    assert not spark.sql("SHOW USER FUNCTIONS LIKE 'tensorckpt_*'").collect()


def test_numpy_and_the_jar_agree_on_every_real_dtype() -> None:
    values = np.array([[1, 0, 1, 1, 0]] * 3)
    names = [name for name in DTYPES if not name.startswith(("complex", "string", "float8_e8m0"))]
    arrays = {name: (values * (1 if name.startswith(("u", "bool")) else -1)).astype(DTYPES[name]) for name in names}
    arrays["big-endian"] = np.asfortranarray(values.astype(">i4"))
    rows = tensorckpt.from_numpy(arrays).withColumn("values", T.tensor_values(T.tensor())).collect()
    assert len(rows) == len(arrays)
    for row in rows:
        expected = arrays[row.name].astype(np.float64)
        assert row["values"] == expected.ravel().tolist(), row.name
        np.testing.assert_array_equal(tensorckpt.to_numpy(row).astype(np.float64), expected)


def test_strings_round_trip() -> None:
    [row] = tensorckpt.from_numpy({"words": np.array(["", "né"])}).collect()
    assert tensorckpt.to_numpy(row).tolist() == [b"", "né".encode()]


def test_unusual_shapes_and_names_round_trip(tmp_path: Path) -> None:
    arrays = {"a": np.array(2.5), "a.b": np.zeros((0, 3)), "c.0": np.ones(9, ml_dtypes.bfloat16), "c.x": np.arange(5)}
    save_file(arrays, tmp_path / "model.safetensors")
    state = tensorckpt.to_state_dict(tmp_path, nested=True, widen=False, chunk_bytes=8)
    actual = {"a": state["a"]["."], "a.b": state["a"]["b"], "c.0": state["c"]["0"], "c.x": state["c"]["x"]}
    for name, array in arrays.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def test_to_numpy_rejects_missing_or_ambiguous_name() -> None:
    with pytest.raises(KeyError, match="nothing"):
        tensorckpt.to_numpy("samples/base", "nothing")
    with pytest.raises(KeyError, match="did you mean lm_head.weight"):
        tensorckpt.to_numpy("samples/base", "lm_haed.weight")
    with pytest.raises(ValueError, match="name one checkpoint"):
        tensorckpt.to_numpy("samples/run", "model.layers.0.self_attn.q_proj.weight")


@pytest.mark.parametrize("tolerance_ns", [-(10**12), 10**18], ids=["from the file", "through Spark"])
def test_to_numpy_slices_rows_and_widens(tolerance_ns: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("tensorckpt._gather._CLOCK_TOLERANCE_NS", tolerance_ns)
    stored = np.random.default_rng(0).standard_normal((50, 7)).astype(ml_dtypes.bfloat16)
    save_file({"w": stored}, tmp_path / "model.safetensors")
    for rows in (slice(None), slice(11, 30), slice(-3, None), range(9, 9), range(-3, 0), range(-2, 2)):
        actual = tensorckpt.to_numpy(tmp_path, "w", rows=rows, chunk_bytes=100)
        np.testing.assert_array_equal(actual, stored[rows].astype(np.float32), strict=True)


def test_errors_are_one_line_and_tilde_is_expanded() -> None:
    with pytest.raises(tensorckpt.Error, match=f"^file:{Path.home()}/no-such-model: the path does not exist$"):
        tensorckpt.stats("~/no-such-model").collect()
    with pytest.raises(tensorckpt.Error, match="^[^\n]*bfloat16[^\n]*$"):
        tensorckpt.read("samples/base", cast="bf16").select(T.tensor_reshape(T.tensor(), [3])).collect()
    with pytest.raises(tensorckpt.Error, match="^[^\n]*the path does not exist$"):
        tensorckpt.stats("no-such-model").groupBy("dtype").count().toPandas()
    with pytest.raises(tensorckpt.Error, match="^[^\n]*float64[^\n]*$"):
        tensorckpt.from_numpy({"w": np.ones(2)}).select(T.tensor_reshape(T.tensor(), [3])).collect()


def test_other_queries_keep_sparks_errors(spark: SparkSession) -> None:
    rows = tensorckpt.read("samples/base")
    assert py4j.java_gateway.get_return_value.__module__.startswith("pyspark.")
    with pytest.raises(AnalysisException, match="no_such_column"):
        rows.select("no_such_column")
    with pytest.raises(Exception, match="the path does not exist") as raised:
        spark.read.format("tensorckpt").load("no-such-model").collect()
    assert not isinstance(raised.value, tensorckpt.Error)


def test_findings_relatives_and_a_stream(tmp_path: Path) -> None:
    assert tensorckpt.findings("samples/run", consecutive=True).where("severity = 'error'").count() > 0
    stored = tensorckpt.stats("samples/base", "samples/tuned", sketch=256)
    assert [row.relation for row in tensorckpt.relatives(stored).collect()] == ["derived"] * 2
    writer = tensorckpt.watch("samples/run").writeStream.format("memory").queryName("watched")
    writer.option("checkpointLocation", str(tmp_path)).trigger(availableNow=True).start().awaitTermination()
    assert tensorckpt.session().table("watched").where("kind = 'nonfinite'").count() > 0


def test_report_keeps_the_cache_and_leaves_no_view(spark: SparkSession, tmp_path: Path) -> None:
    rows = tensorckpt.stats("samples/convnet").cache()
    report = tensorckpt.report(rows)
    report.save(tmp_path / "report.html")
    assert report.clean
    assert report.page == (tmp_path / "report.html").read_text()
    assert rows.storageLevel.useMemory
    assert not [view for view in spark.sql("SHOW VIEWS").collect() if view.viewName.startswith("tensorckpt_")]


def test_relative_paths_follow_chdir(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "samples/base").mkdir(parents=True)
    save_file({"w": np.array([np.nan])}, tmp_path / "samples/base/model.safetensors")
    assert tensorckpt.report(tensorckpt.stats("samples/base")).clean
    monkeypatch.chdir(tmp_path)
    assert not tensorckpt.report(tensorckpt.stats("samples/base")).clean


def test_keywords_are_the_engines_options(spark: SparkSession) -> None:
    option = spark._jvm.Thread.currentThread().getContextClassLoader().loadClass("io.tensorckpt.option.Option")
    options = option.getMethod("getAll", None).invoke(None, None)
    scopes = {item.key(): item.scope().name() for item in options}
    declared = {key for key, scope in scopes.items() if scope not in ("WRITE", "QUERY")}
    declared |= {"pathsTable", "pairsTable", "parallelPlanningThreshold"}
    declared |= {f"base.{key}" for key, scope in scopes.items() if scope == "INPUT"}
    assert set(to_spark_options({keyword: "" for keyword in _KEYWORDS if keyword != "options"})) == declared


def test_summary_gives_verdicts_on_checkpoints_runs_and_pairs(spark: SparkSession) -> None:
    def collect_verdicts(*paths: Any, **options: Any) -> list[tuple[str, bool]]:
        return [(row.verdict, row.passed) for row in tensorckpt.summary(*paths, **options).collect()]

    assert collect_verdicts("samples/base") == [("clean", True)]
    assert collect_verdicts("samples/convnet", fail_on="note") == [("clean", False)]
    assert collect_verdicts("samples/run", consecutive=True) == [("failed", False)]
    assert collect_verdicts("samples/tuned", base="samples/base") == [("fine_tuned", False)]
    assert not tensorckpt.report(tensorckpt.summary("samples/run")).clean
