"""Adds the jar to Spark sessions."""

import locale
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

import pyspark
from pyspark.sql import SparkSession

_EXTENSIONS = "io.tensorckpt.spark.TensorckptExtensions"
_VECTOR_MODULE_OPTION = "--add-modules=jdk.incubator.vector"
_attached_sessions: WeakSet[SparkSession] = WeakSet()


def jar() -> str:
    """The path of the bundled jar, for ``--jars`` or a cluster's library list."""
    return str(Path(__file__).with_name("tensorckpt-cli.jar"))


def configure(builder: SparkSession.Builder) -> SparkSession.Builder:
    """Adds the jar, the SQL functions and the JVM's Vector API to what is configured already."""
    inherited = _get_inherited_settings()
    for key, value, separator in (
        ("spark.jars", Path(jar()).as_uri(), ","),
        ("spark.sql.extensions", _EXTENSIONS, ","),
        ("spark.driver.defaultJavaOptions", _VECTOR_MODULE_OPTION, " "),
        ("spark.executor.defaultJavaOptions", _VECTOR_MODULE_OPTION, " "),
    ):
        # A builder has no public way to read a setting back.
        existing = builder._options.get(key) or inherited.get(key, "")
        if value not in existing:
            builder = builder.config(key, f"{existing}{separator}{value}" if existing else value)
    return builder


def session() -> SparkSession:
    """The running session if there is one, or else a new one with the jar."""
    if running := SparkSession.getActiveSession():
        return resolve_session(running)
    builder, inherited = configure(SparkSession.builder), _get_inherited_settings()
    is_own_jvm = not {"SPARK_REMOTE", "PYSPARK_GATEWAY_PORT", "SPARK_DRIVER_MEMORY"} & os.environ.keys()
    has_memory_setting = "spark.driver.memory" in inherited or "driver-memory" in os.environ.get(
        "PYSPARK_SUBMIT_ARGS", ""
    )
    if is_own_jvm and not has_memory_setting and inherited.get("spark.master", "local").startswith("local"):
        builder = builder.config(
            map={key: value for key, value in _get_local_memory_settings().items() if key not in inherited}
        )
    with _use_utf8_locale():
        started = builder.getOrCreate()
    return resolve_session(started)


def resolve_session(spark: SparkSession | None) -> SparkSession:
    """Returns ``spark`` or the default session. Spark Connect reports a missing jar only at an action, so attach it."""
    if spark is None:
        return session()
    return attach(spark) if is_connect(spark) else spark


def _get_local_memory_settings() -> dict[str, str]:
    """Gives the JVM half of the memory, since Python needs the rest for collected results."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for file in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if file.is_file() and (limit := file.read_text().strip()).isdigit():
            memory = min(memory, int(limit))
    heap_mb = max(1024, memory >> 21)
    return {
        "spark.driver.memory": f"{heap_mb}m",
        # Spark holds several copies of a collected result while it is sent to Python.
        "spark.driver.maxResultSize": f"{heap_mb // 6}m",
        # In local mode the executor is the driver, so an out-of-memory task must not kill the JVM.
        "spark.executor.killOnFatalError.depth": "0",
    }


def attach(spark: SparkSession) -> SparkSession:
    """Gives a running session the SQL functions, and the jar unless it has one. It works over Spark Connect too."""
    if spark not in _attached_sessions:
        try:
            _install_functions(spark)
        except Exception as error:
            if not is_missing_jar(error):
                raise
            if is_connect(spark):
                spark.addArtifacts(jar())
            else:
                spark.sql(f"ADD JAR '{Path(jar()).as_uri()}'")
            _install_functions(spark)
        _attached_sessions.add(spark)
    return spark


def is_missing_jar(error: Exception) -> bool:
    # Each Spark version raises another type for this.
    return "DATA_SOURCE_NOT_FOUND" in str(error)


def _install_functions(spark: SparkSession) -> None:
    """Resolves a read, which opens no file, since the data source registers the functions then."""
    _ = spark.read.format("tensorckpt").load("unused").schema


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def is_local(spark: SparkSession) -> bool:
    """Returns whether tasks run on this machine, in a JVM that sees the same files."""
    return not is_connect(spark) and spark.sparkContext.master.partition("[")[0] == "local"


def _get_inherited_settings() -> dict[str, str]:
    """Returns the settings from spark-submit or spark-defaults.conf, which a builder's values would override."""
    if "SPARK_REMOTE" in os.environ:
        return {}
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        pyspark.SparkContext._ensure_initialized()
        return dict(pyspark.SparkConf().getAll())
    home = os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent
    defaults = Path(os.environ.get("SPARK_CONF_DIR") or Path(home, "conf"), "spark-defaults.conf")
    text = re.sub(r"\\\n\s*", "", defaults.read_text("utf-8")) if defaults.is_file() else ""
    return dict(re.findall(r"^[ \t]*(spark\.[\w.]+)[ \t=:]+(.*?)[ \t]*$", text, re.MULTILINE))


@contextmanager
def _use_utf8_locale() -> Iterator[None]:
    """Sets LC_ALL if needed: a JVM in the C locale or a missing one fails in a directory with a non-ASCII name."""
    original_locale = locale.setlocale(locale.LC_ALL)
    try:
        locale.setlocale(locale.LC_ALL, "")
        is_ascii = locale.setlocale(locale.LC_CTYPE) in ("C", "POSIX")
    except locale.Error:
        is_ascii = True
    finally:
        locale.setlocale(locale.LC_ALL, original_locale)
    original_variable = os.environ.get("LC_ALL")
    if is_ascii:
        os.environ["LC_ALL"] = "C.UTF-8"
    try:
        yield
    finally:
        os.environ.pop("LC_ALL", None)
        if original_variable is not None:
            os.environ["LC_ALL"] = original_variable
