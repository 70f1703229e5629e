"""Transfers large binary values from Spark to Python, a few partitions at a time."""

import uuid
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tensorckpt._session import is_local

_SPOOL_UDF_CLASS = "io.tensorckpt.spark.function.Spool"


def get_partition_bytes(spark: SparkSession) -> str:
    """Returns the partition size. Each partition is one job, and a few are buffered in files or the driver's heap."""
    return "96m" if _can_use_local_spool(spark) else "32m"


def stream_rows(rows: DataFrame) -> Iterator[tuple[Any, ...]]:
    """Yields ``rows`` in order. The last column must be binary and non-null."""
    spark = rows.sparkSession
    if not _can_use_local_spool(spark):
        yield from rows.toLocalIterator(prefetchPartitions=True)
        return
    *other_columns, binary_column = rows.columns
    function = f"tensorckpt_{uuid.uuid4().hex}"
    with TemporaryDirectory(prefix="tensorckpt-", ignore_cleanup_errors=True) as directory:
        spark.udf.registerJavaFunction(function, _SPOOL_UDF_CLASS, "string")
        try:
            spooled = rows.select(*other_columns, F.call_udf(function, F.col(binary_column), F.lit(directory)))
        finally:
            spark.sql(f"DROP TEMPORARY FUNCTION {function}")
        for *values, name in spooled.toLocalIterator(prefetchPartitions=True):
            file = Path(directory, name)
            yield *values, file.read_bytes()
            file.unlink()


def _can_use_local_spool(spark: SparkSession) -> bool:
    """Returns whether Spark runs locally and is not configured to encrypt its temporary files."""
    encryption_key = "spark.io.encryption.enabled"
    return is_local(spark) and spark.sparkContext.getConf().get(encryption_key, "false").strip().lower() != "true"
