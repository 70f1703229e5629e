"""Audits the new and changed models of a registry, and compares each with its parent.

    spark-submit --jars JAR nightly_audit.py REGISTRY NAMESPACE

REGISTRY has a directory model=NAME for each model. NAMESPACE is in a catalog that supports MERGE INTO, such as
Iceberg's, and has the table lineage(model, parent). The job creates the tables audits and changes there.
"""

import sys

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import tensorckpt


def merge_rows(rows: DataFrame, table: str, condition: str) -> None:
    spark = rows.sparkSession
    if not spark.catalog.tableExists(table):
        spark.createDataFrame([], rows.schema).writeTo(table).create()
    # MERGE evaluates its source twice, which would read the models twice.
    rows.localCheckpoint().createOrReplaceTempView("updates")
    spark.sql(f"""
        MERGE INTO {table} AS target USING updates ON {condition}
        WHEN MATCHED THEN UPDATE SET *
        WHEN NOT MATCHED THEN INSERT *""")


def main(registry: str, namespace: str) -> None:
    spark = tensorckpt.session()
    audits, prefix = f"{namespace}.audits", F.lit(f"{registry}/model=")

    checkpoints = tensorckpt.read(registry, view="checkpoints", partition_columns="model", on_error="row")
    pending = checkpoints.select("model", "checkpoint", "_metadata.version").where("model IS NOT NULL")
    if spark.catalog.tableExists(audits):
        pending = pending.join(spark.table(audits), ["checkpoint", "version"], "left_anti")
    models = pending.select("model", F.concat(prefix, "model").alias("path")).distinct().localCheckpoint()

    pairs = models.join(spark.table(f"{namespace}.lineage").where("parent IS NOT NULL"), "model")
    changes = tensorckpt.summary(pairs.select(F.concat(prefix, "parent").alias("base"), "path"))
    same_pair = "target.checkpoint <=> updates.checkpoint AND target.base_checkpoint <=> updates.base_checkpoint"
    merge_rows(changes, f"{namespace}.changes", same_pair)

    # This table records what is done, so it is written last: after a failure, the next run repeats both steps.
    verdicts = tensorckpt.summary(models, partition_columns="model")
    columns = ["model", "checkpoint", "_metadata.version", "verdict", "passed", "message"]
    merge_rows(verdicts.select(columns), audits, "target.checkpoint = updates.checkpoint")
    print(f"Models audited: {models.count()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
