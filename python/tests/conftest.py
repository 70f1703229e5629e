import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import SparkSession

import tensorckpt

ROOT = Path(__file__).parents[2]
# These JVMs run for seconds, too briefly to benefit from the optimizing compiler.
FAST_STARTUP_JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

Submit = Callable[..., subprocess.CompletedProcess[str]]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--connect", action="store_true", help="go through a local Spark Connect server")


def pytest_report_header() -> str:
    return f"Spark {pyspark.__version__}, JAVA_HOME={os.environ.get('JAVA_HOME', '')}"


@pytest.fixture(scope="session", autouse=True)
def environment() -> None:
    os.chdir(ROOT)
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", TENSORCKPT_CDS="off", TENSORCKPT_JAVA_OPTS=FAST_STARTUP_JVM_OPTIONS)


@pytest.fixture(scope="session")
def spark(request: pytest.FixtureRequest, environment: None) -> Iterator[SparkSession]:
    builder = (
        SparkSession.Builder()
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.driver.extraJavaOptions", FAST_STARTUP_JVM_OPTIONS)
        .config("spark.connect.grpc.binding.address", "127.0.0.1")
    )
    if request.config.getoption("connect"):
        # The server starts without the jar, which the package must send.
        session = builder.remote("local[2]").getOrCreate()
    else:
        session = tensorckpt.configure(builder.master("local[2]")).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def submit() -> Submit:
    def run(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
        script = Path(pyspark.__file__).parent / "bin/spark-submit"
        options = [
            "--master=local[2]",
            "--conf=spark.ui.enabled=false",
            f"--driver-java-options={FAST_STARTUP_JVM_OPTIONS}",
        ]
        return subprocess.run([script, *options, *arguments], capture_output=True, text=True)

    return run
