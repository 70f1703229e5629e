"""Assembles rows of the chunks view into arrays."""

import math
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from tensorckpt._encoding import DTYPES, NATIVE_LAYOUT_DTYPES, decode, get_widened_dtype
from tensorckpt._rows import RowSelection
from tensorckpt._session import is_local
from tensorckpt._transfer import stream_rows
from tensorckpt.functions import tensor, tensor_cast

# File timestamps lag the clock by up to one kernel tick, and by more on network file systems.
_CLOCK_TOLERANCE_NS = 2 * 10**9
_PLAN_COLUMNS = ("name", "dtype", "tensor_shape", "offset", "numel", "checkpoint", "file", "file_offset")


class _ArrayBuffers:
    def __init__(self, widen: bool, rows: RowSelection | None) -> None:
        self.widen, self.rows = widen, rows
        self.by_name: dict[str, np.ndarray] = {}
        self.filled_counts: Counter[str] = Counter()

    def get_destination_slices(
        self, name: str, dtype: str, shape: list[int], offset: int, count: int
    ) -> list[tuple[np.ndarray, int]]:
        """Returns the array slices that a chunk fills, each with its element offset in the chunk."""
        if name not in self.by_name:
            array_shape = shape if self.rows is None else [len(self.rows.distinct), *shape[1:]]
            self.by_name[name] = np.empty(array_shape, get_widened_dtype(dtype) if self.widen else DTYPES[dtype])
        flat = self.by_name[name].reshape(-1)
        overlaps = self.rows.list_overlaps(offset, count) if self.rows else [(0, offset, count)]
        slices = [(flat[start : start + length], skipped) for skipped, start, length in overlaps]
        self.filled_counts[name] += sum(len(target) for target, _ in slices)
        return slices


def gather_arrays(chunks: DataFrame, widen: bool = False, rows: RowSelection | None = None) -> dict[str, np.ndarray]:
    if "error" in chunks.columns:
        raise ValueError("on_error='row' is not supported for arrays; use ignore_corrupt_files to skip corrupt files")
    planned_at = time.time_ns()
    # Use SQL strings, since each Column object costs several calls to the JVM.
    planned = chunks.selectExpr(*_PLAN_COLUMNS).collect()
    checkpoint_by_name: dict[str, str] = {}
    for chunk in planned:
        if checkpoint_by_name.setdefault(chunk.name, chunk.checkpoint) != chunk.checkpoint:
            raise ValueError(
                f"{chunk.name} is in both {checkpoint_by_name[chunk.name]} and {chunk.checkpoint}; name one checkpoint"
            )
    arrays = _ArrayBuffers(widen, rows)
    raw_chunks = [chunk for chunk in planned if chunk.file_offset is not None and chunk.dtype in NATIVE_LAYOUT_DTYPES]
    if not (is_local(chunks.sparkSession) and _try_read_local_files(raw_chunks, arrays, planned_at)):
        arrays = _ArrayBuffers(widen, rows)
        _receive_from_spark(chunks, arrays)
    elif len(raw_chunks) < len(planned):
        _receive_from_spark(
            chunks.where(F.col("file_offset").isNull() | ~F.col("dtype").isin(*NATIVE_LAYOUT_DTYPES)), arrays
        )
    # With ignore_corrupt_files, some chunks of a tensor may be missing.
    complete = {name: array for name, array in arrays.by_name.items() if arrays.filled_counts[name] == array.size}
    return {name: complete[name] for name in checkpoint_by_name if name in complete}


def _try_read_local_files(chunks: list[Row], arrays: _ArrayBuffers, planned_at: int) -> bool:
    """Reads raw chunks from local files. Returns False if Spark must read them, as when a file may have changed."""

    def read_chunk(chunk: Row, destinations: list[tuple[np.ndarray, int]]) -> bool:
        dtype = DTYPES[chunk.dtype]
        with open(chunk.file.removeprefix("file:"), "rb") as file:
            for target, skipped in destinations:
                stored = target if target.dtype == dtype else np.empty(len(target), dtype)
                file.seek(chunk.file_offset + skipped * dtype.itemsize)
                if file.readinto(stored.view(np.uint8).data) < stored.nbytes:
                    return False
                if stored is not target:
                    target[:] = stored
            return os.fstat(file.fileno()).st_ctime_ns < planned_at - _CLOCK_TOLERANCE_NS

    if not all(chunk.file.startswith("file:") for chunk in chunks):
        return False
    destinations = [arrays.get_destination_slices(*chunk[:5]) for chunk in chunks]
    try:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return all(pool.map(read_chunk, chunks, destinations))
    except (OSError, UnicodeError):
        return False


def _receive_from_spark(chunks: DataFrame, arrays: _ArrayBuffers) -> None:
    chunk_tensor = F.when(F.col("dtype").isin(*DTYPES), tensor()).otherwise(tensor_cast(tensor(), "float32"))
    chunk_rows = chunks.withColumn("chunk", chunk_tensor).select("name", "tensor_shape", "offset", "chunk.*")
    for name, tensor_shape, offset, dtype, shape, data in stream_rows(chunk_rows):
        values = decode(dtype, math.prod(shape), data)
        for target, skipped in arrays.get_destination_slices(name, dtype, tensor_shape, offset, len(values)):
            target[:] = values[skipped : skipped + len(target)]
