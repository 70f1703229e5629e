import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pytest
from conftest import ROOT
from pyspark.ml.linalg import Vectors
from pyspark.sql import Row, SparkSession
from safetensors.numpy import load_file

import tensorckpt
from tensorckpt.functions import tensor_of, tensor_values

pytestmark = pytest.mark.usefixtures("spark")
Capture: TypeAlias = pytest.CaptureFixture[str]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if page.exists()]
RUN_BLOCK = re.compile(r"^```(\w+) run\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_example(name: str, *arguments: str | Path) -> None:
    runpy.run_path(f"examples/{name}.py")["main"](*map(str, arguments))


def run_sql(spark: SparkSession, script: str) -> list[list[Row]]:
    statements = re.split(r";\s*(?:--.*)?$", re.sub(r"(?m)^\s*--.*", "", script), flags=re.MULTILINE)
    return [spark.sql(statement).collect() for statement in statements if statement.strip()]


def test_run_diff(capsys: Capture) -> None:
    run_example("run_diff", "samples/run")
    assert re.search(r"\|400 +\|Infinity +\|model.layers.2", capsys.readouterr().out)


def test_conversion_check(capsys: Capture, tmp_path: Path) -> None:
    run_example("conversion_check", "samples/base", tmp_path / "half")
    assert "Compared 100%" in capsys.readouterr().out


def test_convolution_probe(capsys: Capture) -> None:
    run_example("convolution_probe", "samples/convnet", "conv1.weight")
    assert "dead filters: [5]" in capsys.readouterr().out


def test_tensor_of_takes_ml_vectors(spark: SparkSession) -> None:
    vectors = spark.createDataFrame([(Vectors.dense(1, 2, 3),), (Vectors.sparse(3, {1: 5}),)], ["features"])
    rows = vectors.select(tensor_values(tensor_of(vectors.features, [-1]))).collect()
    assert [row[0] for row in rows] == [[1, 2, 3], [0, 5, 0]]


def test_sample_adapter_merges(spark: SparkSession, tmp_path: Path) -> None:
    rows = tensorckpt.read("samples/base", adapter=Path("samples/adapter"), cast="bfloat16")
    rows.write.format("tensorckpt").save(str(tmp_path / "merged"))
    assert tensorckpt.diff("samples/base", "samples/adapter").where("status = 'changed'").count() == 8
    files = ["samples/base/model.safetensors", "samples/adapter/adapter_model.safetensors"]
    base, adapter = ({name: array.astype(float) for name, array in load_file(file).items()} for file in files)
    merged = {name: array for file in tmp_path.glob("merged/*.safetensors") for name, array in load_file(file).items()}
    module = "model.layers.1.self_attn.v_proj"
    a, b = (adapter[f"base_model.model.{module}.lora_{letter}.weight"] for letter in "AB")
    np.testing.assert_allclose(merged[f"{module}.weight"].astype(float), base[f"{module}.weight"] + 2 * b @ a, 2**-8)


def test_queries(spark: SparkSession) -> None:
    *_, frozen, spectral_norms, layers = run_sql(spark, Path("examples/queries.sql").read_text())
    assert (len(frozen), len(spectral_norms), layers[0].layer) == (10, 4, 3)


def test_notebook(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir("examples")
    variables: dict = {}
    for cell in json.loads(Path("notebook.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), variables)
    assert variables["change"].shape == (32, 32)


@pytest.mark.parametrize("page", [page for page in PAGES if RUN_BLOCK.search(page.read_text())], ids=lambda p: p.name)
def test_manual(page: Path, spark: SparkSession) -> None:
    """Runs the blocks whose fence ends in "run"."""
    shutil.rmtree("target/demo", ignore_errors=True)
    Path("target/demo").mkdir(parents=True)
    variables = {"spark": spark}
    for language, code in RUN_BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, f"<a block of {page.name}>", "exec"), variables)
        elif language == "sql":
            run_sql(spark, code)
        else:
            # Exit status 1 means that differences were found, so only the last status is checked.
            result = subprocess.run(["bash", "-c", code], capture_output=True, text=True)
            assert result.returncode in (0, 1) and not result.stderr, result.stderr
