"""Extraction of a LoRA adapter from a fine-tuned model."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyspark.sql import SparkSession

from tensorckpt._memory import ModelSnapshots
from tensorckpt._options import DiffOptions, Model, StrPath
from tensorckpt._session import resolve_session
from tensorckpt._views import load_source

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, repr=False)
class ExtractedLora:
    """What :func:`extract_lora` wrote. The fractions are of the squared norm of the change."""

    path: str
    rank: int
    layer_count: int
    held_fraction: float
    """Of the change in all compared weights."""
    held_layer_fraction: float
    """Of the change in the adapted layers."""
    omitted: list[str]
    """The tensors that differ and that the adapter does not change."""
    message: str

    def __repr__(self) -> str:
        return self.message


def extract_lora(
    base: Model,
    tuned: Model,
    output_directory: StrPath,
    rank: int = 16,
    *,
    overwrite: bool = False,
    spark: SparkSession | None = None,
    **options: Unpack[DiffOptions],
) -> ExtractedLora:
    """Writes a PEFT adapter with the best approximation of that rank to the change of each linear layer.

    The keywords are those of :func:`diff` that select and pair tensors.
    """
    spark = resolve_session(spark)
    settings = {"output": os.fspath(output_directory), "rank": str(rank), "overwrite": str(overwrite)}
    with ModelSnapshots(spark) as snapshots:
        [row] = load_source(spark, snapshots, [tuned], base, options, settings, "io.tensorckpt.spark.lora").collect()
    return ExtractedLora(**row.asDict() | {"omitted": row.omitted.splitlines()})
