"""Maps selected indices of a tensor's first axis to ranges of its elements."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

RowIndices: TypeAlias = slice | Sequence[int] | np.ndarray[Any, Any]


def resolve_row_indices(shape: Sequence[int], rows: RowIndices) -> np.ndarray:
    """Returns non-negative indices. A slice or non-negative range is clamped to the axis; others must be in bounds."""
    if not shape:
        raise ValueError("rows requires a tensor of rank >= 1; got a scalar")
    if isinstance(rows, range) and rows.step == 1 and min(rows.start, rows.stop) >= 0:
        rows = slice(rows.start, rows.stop)
    if isinstance(rows, slice):
        return np.arange(*rows.indices(shape[0]))
    indices = np.asarray(rows)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise TypeError(f"rows must be a slice or a sequence of integers; got {indices.dtype} of shape {indices.shape}")
    if len(outside := indices[(indices < -shape[0]) | (indices >= shape[0])]):
        raise IndexError(f"row {outside[0]} is out of range for a tensor of shape {list(shape)}")
    return indices.astype(np.int64) % max(1, shape[0])


class RowSelection:
    """The distinct selected rows in ascending order, as runs of consecutive elements."""

    def __init__(self, shape: Sequence[int], rows: RowIndices) -> None:
        self.indices = resolve_row_indices(shape, rows)
        self.distinct = np.unique(self.indices)
        row_length = math.prod(shape[1:])
        firsts = np.flatnonzero(np.diff(self.distinct, prepend=-2) != 1)
        self.target_starts = firsts * row_length
        self.starts = self.distinct[firsts] * row_length
        self.ends = self.starts + np.diff(firsts, append=len(self.distinct)) * row_length

    def list_overlaps(self, offset: int, count: int) -> Iterator[tuple[int, int, int]]:
        """Yields the offset in the chunk, the offset in the distinct rows, and the length of each run in a chunk."""
        for run in range(np.searchsorted(self.ends, offset, "right"), np.searchsorted(self.starts, offset + count)):
            start, end = max(offset, int(self.starts[run])), min(offset + count, int(self.ends[run]))
            yield start - offset, int(self.target_starts[run] + start - self.starts[run]), end - start

    def restore_order(self, distinct_rows: np.ndarray) -> np.ndarray:
        if np.array_equal(self.indices, self.distinct):
            return distinct_rows
        return distinct_rows[np.searchsorted(self.distinct, self.indices)]
