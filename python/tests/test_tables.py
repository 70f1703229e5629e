from pathlib import Path

import pytest
from pyspark.sql import SparkSession

import tensorckpt


def test_views_take_dataframes(spark: SparkSession) -> None:
    lineage = spark.createDataFrame(
        [("samples/base", "samples/base"), ("samples/base", "samples/adapter")], "base string, path string"
    )
    verdicts = {Path(row.checkpoint).parent.name: row.verdict for row in tensorckpt.summary(lineage).collect()}
    assert verdicts == {"base": "identical", "adapter": "fine_tuned"}
    assert tensorckpt.diff(lineage).where("status = 'changed'").count() == 8
    assert [row.verdict for row in tensorckpt.summary(lineage.select("path")).collect()] == ["clean", "clean"]
    assert tensorckpt.diff("samples/base", lineage.where("false")).collect() == []
    with pytest.raises(TypeError, match="paths or one DataFrame"):
        tensorckpt.stats("samples/base", lineage)
