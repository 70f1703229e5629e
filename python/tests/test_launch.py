"""The ways to start the command and a job, each in a JVM of its own."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet
from conftest import ROOT, Submit

import tensorckpt


def test_installed_command_writes_no_stderr_or_files(tmp_path: Path) -> None:
    command: list[str | Path] = [Path(sys.executable).with_name("tensorckpt"), "audit", ROOT / "samples/tuned"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Audit of") and "Clean" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_class_archive_gives_the_same_rows_from_vector_loops(tmp_path: Path) -> None:
    # A sparse file that is large enough for the vector loops on one core.
    byte_count = 600 << 20
    header = json.dumps({"w": {"dtype": "BF16", "shape": [byte_count // 2], "data_offsets": [0, byte_count]}}).encode()
    with open(tmp_path / "model.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header + b"\x80\x3f\x00\xc0" * 4096)
        file.truncate(8 + len(header) + byte_count)
    cache = tmp_path / "cache"

    def run_audit(java_options: str) -> subprocess.CompletedProcess[str]:
        settings = {"TENSORCKPT_CDS": "on", "TENSORCKPT_CACHE": str(cache), "TENSORCKPT_JAVA_OPTS": java_options}
        command: list[str | Path] = [Path(sys.executable).with_name("tensorckpt"), "audit", "--json", file.name]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    first = run_audit("-XX:ActiveProcessorCount=1")
    deadline = time.monotonic() + 180
    while any(cache.glob("*.work")) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert any(cache.glob("*.jsa"))
    # With this flag the JVM fails if it cannot use the archive.
    second = run_audit("-XX:ActiveProcessorCount=1 -Xshare:on")
    assert (second.returncode, second.stdout, second.stderr) == (first.returncode, first.stdout, "")
    assert (json.loads(second.stdout)["min"], json.loads(second.stdout)["max"]) == (-2, 1)


def test_command_handles_missing_locale_and_reports_stdout_failure(tmp_path: Path) -> None:
    shutil.copytree(ROOT / "samples/convnet", tmp_path / "ışık 模型")
    command: list[str | Path] = [Path(sys.executable).with_name("tensorckpt"), "ls", "ışık 模型"]
    environment = {name: value for name, value in os.environ.items() if name != "LC_ALL"} | {"LANG": "xx_XX.UTF-8"}
    # Open for reading, so that every write fails.
    with open(os.devnull) as read_only:
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, stdout=read_only, stderr=subprocess.PIPE, text=True
        )
    assert result.returncode == 2
    assert "cannot write the output" in result.stderr


def test_command_under_spark_submit(submit: Submit) -> None:
    result = submit(tensorckpt.jar(), "diff", "--json", "samples/base", "samples/tuned")
    assert result.returncode == 1, result.stderr
    assert {json.loads(line)["status"] for line in result.stdout.splitlines()} == {"equal", "changed"}


def test_audit_job_writes_parquet(submit: Submit, tmp_path: Path) -> None:
    [connector] = ROOT.glob("connector/target/tensorckpt-spark-*.jar")
    job = ["--class", "io.tensorckpt.examples.AuditJob", "examples/target/tensorckpt-examples.jar"]
    result = submit("--jars", connector, *job, "samples/run", tmp_path / "audit")
    assert "NaN or Inf in 2 tensors" in result.stdout, result.stderr
    assert sum(pyarrow.parquet.read_table(tmp_path / "audit")["nans"].to_pylist()) == 64
