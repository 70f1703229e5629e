"""Converts tensors to and from NumPy arrays on the driver."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from tensorckpt._encoding import decode, encode, flatten_tree, get_widened_dtype, to_array
from tensorckpt._errors import translate_errors
from tensorckpt._gather import gather_arrays
from tensorckpt._memory import ModelSnapshots
from tensorckpt._options import Model, ReadOptions
from tensorckpt._rows import RowIndices, RowSelection, resolve_row_indices
from tensorckpt._session import resolve_session
from tensorckpt._transfer import get_partition_bytes
from tensorckpt._views import load_source

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Small enough that a chunk of one-bit blocks, as float32, still fits a Spark Connect message.
_CHUNK_BYTES = "4m"
_MAX_CELL_BYTES = 2**31 - 1024
_SCHEMA = "name string, dtype string, shape array<bigint>, numel bigint, nbytes bigint, data binary"


def to_numpy(
    source: Model | Row,
    name: str | None = None,
    *,
    rows: RowIndices | None = None,
    widen: bool = True,
    spark: SparkSession | None = None,
    **options: Unpack[ReadOptions],
) -> np.ndarray:
    """Returns a checkpoint's tensor ``name``, of any size, or a collected row or tensor struct, as an array.

    ``rows`` selects indices of the first axis; other chunks are skipped. bfloat16, float8 and float4
    become float32, which is exact, or with ``widen=False`` as ``ml_dtypes``. A checkpoint's GGUF
    block types become float32.
    """
    if isinstance(source, Row):
        array = decode(source["dtype"], math.prod(source["shape"]), source["data"]).reshape(source["shape"])
        return (array if rows is None else array[resolve_row_indices(array.shape, rows)]).astype(
            get_widened_dtype(source["dtype"]) if widen else array.dtype
        )
    if name is None:
        raise TypeError("to_numpy requires name when source is a path; use to_state_dict to load all tensors")
    spark = resolve_session(spark)
    with ModelSnapshots(spark) as snapshots:
        return _load_array(_read_chunks(spark, snapshots, source, options), name, rows, widen)


def _load_array(all_chunks: DataFrame, name: str, rows: RowIndices | None, widen: bool) -> np.ndarray:
    chunks, selection = all_chunks.where(F.col("name") == name), None
    if rows is not None and (planned := chunks.select("tensor_shape", "offset", "numel").collect()):
        selection = RowSelection(planned[0].tensor_shape, rows)
        offsets = [chunk.offset for chunk in planned if any(selection.list_overlaps(chunk.offset, chunk.numel))]
        # An empty selection still needs one chunk, for its dtype.
        chunks = chunks.where(f"offset IN ({', '.join(map(str, offsets or [0]))})")
    arrays = gather_arrays(chunks, widen, selection)
    if name not in arrays:
        names = [row.name for row in all_chunks.where("offset = 0").select("name").collect()]
        suggestions = [item for item in names if name in item][:3] or difflib.get_close_matches(name, names)
        raise KeyError(
            f"the checkpoint has no tensor {name!r}"
            + (f"; did you mean {' or '.join(suggestions)}?" if suggestions else "")
        )
    return selection.restore_order(arrays[name]) if selection else arrays[name]


def to_torch(
    source: Model | Row,
    name: str | None = None,
    *,
    rows: RowIndices | None = None,
    spark: SparkSession | None = None,
    **options: Unpack[ReadOptions],
) -> Any:
    """Like :func:`to_numpy`, but returns a torch tensor of the stored dtype, or a state dict without ``name``."""
    import torch

    def convert_array(array: np.ndarray) -> Any:
        dtype = getattr(torch, array.dtype.name, None)
        if dtype is None or array.dtype.name.endswith(("int4", "int2")):
            raise ValueError(f"torch does not support dtype {array.dtype.name}; use to_numpy")
        if array.size == 0:
            return torch.empty(array.shape, dtype=dtype)
        return torch.from_numpy(array.reshape(-1).view(np.uint8)).view(dtype).reshape(array.shape)

    if name is None and rows is None and not isinstance(source, Row):
        arrays = to_state_dict(source, widen=False, spark=spark, **options)
        return {key: convert_array(array) for key, array in arrays.items()}
    return convert_array(to_numpy(source, name, rows=rows, widen=False, spark=spark, **options))


def to_state_dict(
    path: Model,
    *,
    nested: bool = False,
    widen: bool = True,
    spark: SparkSession | None = None,
    **options: Unpack[ReadOptions],
) -> Any:
    """Returns a checkpoint's tensors as arrays, keyed by name or, with ``nested``, in dicts and lists.

    The nesting is that of the tree view. A tensor whose name is also a parent's is under the key ".".
    """
    spark = resolve_session(spark)
    with ModelSnapshots(spark) as snapshots:
        paths, resolved = snapshots.resolve_inputs([path], options)
        arrays = gather_arrays(_read_chunks(spark, snapshots, paths[0], resolved), widen)
        if not nested:
            return arrays
        tree = load_source(spark, snapshots, paths, None, resolved, {"view": "tree"})
        nodes = tree.where("kind = 'list'").select("path", "depth").collect()
    return _build_tree(
        [(name.split("."), array) for name, array in arrays.items()], [], {tuple(node) for node in nodes}
    )


def from_numpy(arrays: Mapping[Any, Any] | Sequence[Any], *, spark: SparkSession | None = None) -> DataFrame:
    """Creates a DataFrame from arrays or torch tensors in dicts and lists. Nested keys are joined by dots."""
    rows = []
    for name, leaf in flatten_tree(arrays):
        try:
            array = to_array(leaf)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        if array.nbytes > _MAX_CELL_BYTES:
            raise ValueError(f"{name} is too large for one row: {array.nbytes} bytes exceed the limit of 2 GiB")
        dtype, data = encode(array)
        rows.append((name, dtype, list(array.shape), array.size, len(data), bytearray(data)))
    return translate_errors(resolve_session(spark).createDataFrame(rows, _SCHEMA))


def _read_chunks(
    spark: SparkSession, snapshots: ModelSnapshots, path: Model, options: Mapping[str, object]
) -> DataFrame:
    keywords = {"chunk_bytes": _CHUNK_BYTES, "max_partition_bytes": get_partition_bytes(spark), **options}
    return load_source(spark, snapshots, [path], None, keywords, {"view": "chunks"})


def _build_tree(leaves: list[tuple[list[str], np.ndarray]], path: list[str], list_nodes: set[tuple[str, int]]) -> Any:
    depth = len(path)
    if len(leaves) == 1 and len(leaves[0][0]) <= depth:
        return leaves[0][1]
    groups: dict[str, list[tuple[list[str], np.ndarray]]] = {}
    for parts, array in leaves:
        groups.setdefault(parts[depth] if depth < len(parts) else ".", []).append((parts, array))
    children = {key: _build_tree(group, [*path, key], list_nodes) for key, group in groups.items()}
    if (".".join(path), depth) in list_nodes:
        return [children.get(str(index)) for index in range(max(map(int, children)) + 1)]
    return children
