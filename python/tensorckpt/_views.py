"""The views as DataFrames. Nothing is read until an action runs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, cast
from uuid import uuid4

from pyspark.sql import DataFrame, SparkSession

from tensorckpt._errors import translate_errors
from tensorckpt._memory import ModelSnapshots, is_model, is_path
from tensorckpt._options import (
    DiffOptions,
    FindingsOptions,
    Model,
    ReadOptions,
    RelativesOptions,
    StatsOptions,
    StepOptions,
    StreamOptions,
    StrPath,
    SummaryOptions,
    to_spark_options,
)
from tensorckpt._session import attach, is_connect, is_missing_jar, resolve_session

if TYPE_CHECKING:
    from typing_extensions import Unpack


def read(
    *paths: Model | DataFrame,
    view: Literal["tensors", "chunks", "files", "metadata", "tree", "checkpoints"] = "tensors",
    spark: SparkSession | None = None,
    **options: Unpack[ReadOptions],
) -> DataFrame:
    """One row for each tensor under the paths (files, directories or globs), or another view of them.

    Every view also takes one DataFrame with the column ``path`` instead of paths.

    The keywords are the reader's options in snake case: ``cast="float16"``, ``on_error="row"``,
    ``remap={r"^module\\.": ""}``. ``options={...}`` passes any other, such as Hadoop's.
    """
    return load_view(spark, paths, options, view=view)


def stats(*paths: Model | DataFrame, spark: SparkSession | None = None, **options: Unpack[StatsOptions]) -> DataFrame:
    """Each tensor's counts of NaN, Inf and zeros, with its min, max, mean, std and l2_norm.

    ``sha256``, ``quantiles``, ``histogram`` and ``singular_values`` add columns. The other keywords
    are those of :func:`read`.
    """
    return load_view(spark, paths, options, view="stats")


def diff(
    base: Model | DataFrame | None = None,
    *paths: Model | DataFrame,
    spark: SparkSession | None = None,
    **options: Unpack[DiffOptions],
) -> DataFrame:
    """How each tensor under the paths differs from its counterpart in the base.

    ``rtol`` and ``atol`` decide what counts as close. The keywords of :func:`read` apply to the
    paths, and ``base_remap`` and the like to the base. ``diff(pairs)`` compares the columns ``base`` and ``path``
    of each row of a DataFrame.
    """
    if base is None:
        return load_view(spark, paths, options, view="diff")
    if not is_model(base):
        return load_view(spark, (base, *paths), options, table_option="pairsTable", view="diff")
    if not paths and "paths_table" not in options:
        raise TypeError("diff needs a path to compare with the base, or a DataFrame of pairs")
    return load_view(spark, paths, options, view="diff", base=cast("Model", base))


def consecutive(
    *run: Model | DataFrame,
    base: Model | None = None,
    spark: SparkSession | None = None,
    **options: Unpack[StepOptions],
) -> DataFrame:
    """The diff of each step of a training run with the step before, with a column ``step``.

    ``base`` is the model that the first step is compared with.
    """
    return load_view(spark, run, options, view="diff", consecutive="true", base=base)


def findings(
    *paths: Model | DataFrame,
    consecutive: bool = False,
    base: Model | None = None,
    spark: SparkSession | None = None,
    **options: Unpack[FindingsOptions],
) -> DataFrame:
    """Errors and anomalies, each with its severity. ``consecutive`` also checks the steps of a training run.

    ``base`` is the model that the run started from.
    """
    return load_view(spark, paths, options, view="findings", consecutive=str(consecutive), base=base)


def summary(
    *paths: Model | DataFrame,
    base: Model | None = None,
    consecutive: bool = False,
    spark: SparkSession | None = None,
    **options: Unpack[SummaryOptions],
) -> DataFrame:
    """The verdict on each checkpoint; with ``base``, on each pair; with ``consecutive``, on each run.

    The column ``passed`` is true where the command would exit with 0. A DataFrame with the columns ``base``
    and ``path`` gives the verdict on each of its pairs.
    """
    table = _find_table(paths)
    has_pairs = table is not None and "base" in map(str.lower, table.columns) and base is None and not consecutive
    table_option = "pairsTable" if has_pairs else "pathsTable"
    return load_view(
        spark, paths, options, table_option=table_option, view="summary", consecutive=str(consecutive), base=base
    )


def relatives(
    *models: Model | DataFrame, top: int = 3, spark: SparkSession | None = None, **options: Unpack[RelativesOptions]
) -> DataFrame:
    """Each model's nearest neighbors, among the models under the paths or in rows of ``stats(..., sketch=256)``."""
    stored = _find_table(models)
    if stored is None or ("path" in stored.columns and "sketch" not in stored.columns):
        return load_view(spark, models, options, view="relatives", top=str(top))
    if options:
        raise TypeError("relatives takes paths, or one DataFrame and top")
    stored_session = stored.sparkSession
    attach(stored_session)
    with create_temp_view(stored) as view:
        reader = translate_errors(stored_session.read)
        nearest = reader.format("io.tensorckpt.spark.relatives").options(table=view, top=top).load()
        # Spark Connect resolves the view again for each action, so materialize the rows before it is dropped.
        return (
            stored_session.createDataFrame(nearest.collect(), nearest.schema) if is_connect(stored_session) else nearest
        )


def watch(
    run: StrPath,
    *,
    view: Literal["findings", "stats", "diff"] = "findings",
    spark: SparkSession | None = None,
    **options: Unpack[StreamOptions],
) -> DataFrame:
    """A stream of a run's rows: those of each checkpoint once, when it is complete."""
    if not is_path(run):
        raise TypeError(f"run must be the path of a directory; got {type(run).__name__}")
    return load_view(spark, (run,), options, is_stream=True, view=view, consecutive=str(view != "stats"))


@contextmanager
def create_temp_view(rows: DataFrame, outlives_block: bool = False) -> Iterator[str]:
    """Registers ``rows`` as a temporary view, so that a data source can read them, and yields its name.

    A lazy result needs ``outlives_block`` on Spark Connect, which resolves the view again for each action.
    """
    spark, view = rows.sparkSession, f"tensorckpt_{uuid4().hex}"
    rows.createTempView(view)
    try:
        yield view
    finally:
        # Dropping a view uncaches its DataFrame, so replace the view first.
        if not outlives_block:
            spark.range(0).createOrReplaceTempView(view)
            spark.catalog.dropTempView(view)


def _find_table(inputs: tuple[Model | DataFrame, ...]) -> DataFrame | None:
    """Returns the DataFrame that is given instead of paths, if there is one."""
    tables: list[Any] = [item for item in inputs if not is_model(item)]
    if tables and (len(inputs) > 1 or not hasattr(tables[0], "sparkSession")):
        raise TypeError(f"expected paths or one DataFrame, not {', '.join(type(item).__name__ for item in inputs)}")
    return tables[0] if tables else None


def load_view(
    spark: SparkSession | None,
    paths: tuple[Model | DataFrame, ...],
    keywords: Mapping[str, object],
    is_stream: bool = False,
    table_option: str = "pathsTable",
    base: Model | None = None,
    **fixed_options: str,
) -> DataFrame:
    table = _find_table(paths)
    if table is not None:
        with create_temp_view(table, outlives_block=is_connect(table.sparkSession)) as view:
            table_options = fixed_options | {table_option: view}
            return load_view(table.sparkSession, (), keywords, is_stream, table_option, base, **table_options)
    spark = resolve_session(spark)
    with ModelSnapshots(spark) as snapshots:
        rows = load_source(spark, snapshots, paths, base, keywords, fixed_options, is_stream=is_stream)
        snapshots.retain(rows)
        return rows


def load_source(
    spark: SparkSession,
    snapshots: ModelSnapshots,
    paths: Sequence[Any],
    base: Model | None,
    keywords: Mapping[str, object],
    fixed_options: Mapping[str, str],
    source: str = "tensorckpt",
    is_stream: bool = False,
) -> DataFrame:
    """Loads a data source of the jar. The result can read models in memory as long as ``snapshots`` keeps them."""
    locations, keywords = snapshots.resolve_inputs(paths, keywords)
    bases, keywords = snapshots.resolve_inputs([] if base is None else [base], keywords, "base_")
    # The JVM's working directory does not follow os.chdir.
    options = {"tensorckpt.working.directory": os.getcwd(), **to_spark_options(keywords), **fixed_options}
    if bases:
        options["base"] = bases[0]

    def load_with(active_session: SparkSession) -> DataFrame:
        reader = translate_errors(active_session.readStream if is_stream else active_session.read)
        return reader.format(source).options(**options).load(locations[0] if is_stream else locations)

    try:
        return load_with(spark)
    except Exception as error:
        if not is_missing_jar(error):
            raise
    return load_with(attach(spark))
