"""The SQL functions on tensors, as Column functions.

A tensor is a struct of ``dtype``, ``shape`` and ``data``. Where one is expected, give a Column or
the name of one; :func:`tensor` makes it from the columns of a row.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

from tensorckpt._encoding import flatten_tree, to_array
from tensorckpt._memory import ModelSnapshots
from tensorckpt._options import Model
from tensorckpt._saving import get_state
from tensorckpt._session import session

ColumnOrName: TypeAlias = Column | str
Attribute = int | str | Sequence[int]


def tensor(source: DataFrame | str | None = None) -> Column:
    """The tensor of the current row. After a join, ``source`` names the frame or alias that has it."""
    fields = ("dtype", "shape", "data")
    if source is None or isinstance(source, str):
        return F.struct(*(f"{source}.{field}" if source else field for field in fields))
    return F.struct(*(source[field] for field in fields))


def tensor_matmul(a: ColumnOrName, b: ColumnOrName) -> Column:
    """The matrix product, by NumPy's rules."""
    return _call_function("tensor_matmul", a, b)


def tensor_im2col(x: ColumnOrName, **attributes: Attribute) -> Column:
    """The patch matrix. The attributes are ONNX Conv's, such as ``kernel_shape=(3, 3)``."""
    return _call_function("tensor_im2col", x, _to_map_column(attributes))


def tensor_conv(
    x: ColumnOrName, weight: ColumnOrName, bias: ColumnOrName | None = None, **attributes: Attribute
) -> Column:
    """A convolution. The attributes are ONNX Conv's, such as ``strides=(2, 2)``, and ``layout``."""
    return _call_function("tensor_conv", x, weight, F.lit(None) if bias is None else bias, _to_map_column(attributes))


def tensor_add(a: ColumnOrName, b: ColumnOrName, alpha: Column | float = 1.0) -> Column:
    """``a + alpha * b``, broadcast."""
    return _call_function("tensor_add", a, b, F.lit(alpha).cast("double"))


def tensor_cast(t: ColumnOrName, dtype: Column | str) -> Column:
    """The tensor in another dtype, rounded to nearest even."""
    return _call_function("tensor_cast", t, F.lit(dtype))


def tensor_transpose(t: ColumnOrName, axes: Column | Sequence[int]) -> Column:
    """The tensor with its axes in the given order."""
    return _call_function("tensor_transpose", t, _to_array_column(axes, "int"))


def tensor_reshape(t: ColumnOrName, shape: Column | Sequence[int]) -> Column:
    """The same elements in another shape, of which one length may be -1."""
    return _call_function("tensor_reshape", t, _to_array_column(shape, "bigint"))


def tensor_values(t: ColumnOrName) -> Column:
    """The elements as an array of doubles."""
    return _call_function("tensor_values", t)


def tensor_of(
    values: ColumnOrName | Sequence[float], shape: Column | Sequence[int], dtype: Column | str = "float32"
) -> Column:
    """A tensor from an array of numbers or a Spark ML vector."""
    elements = values if isinstance(values, Column | str) else _to_array_column(values, "double")
    return _call_function("tensor_of", elements, _to_array_column(shape, "bigint"), F.lit(dtype))


def tensor_norms(t: ColumnOrName, axis: Column | int) -> Column:
    """One L2 norm for each index of the axis."""
    return _call_function("tensor_norms", t, F.lit(axis))


def tensor_singular_values(t: ColumnOrName, k: Column | int) -> Column:
    """The k largest singular values of the tensor, taken as a matrix of its first axis by the rest."""
    return _call_function("tensor_singular_values", t, F.lit(k))


def tensor_load(path: Model, name: str) -> Column:
    """A stored tensor as a constant. Each executor reads and packs it once."""
    if isinstance(path, str | os.PathLike):
        # The JVM's working directory does not follow os.chdir.
        location = os.path.abspath(path) if os.path.exists(path) else os.fspath(path)
    else:
        location = _save_tensor(path, name)
    return _call_function("tensor_load", F.lit(location), F.lit(name))


def _save_tensor(model: Model, name: str) -> str:
    """Saves one tensor of a model in memory. It is kept until Python exits, since a Column has no plan to track."""
    tensors = dict(flatten_tree(get_state(model)))
    if name not in tensors:
        raise KeyError(f"the model has no tensor {name!r}")
    with ModelSnapshots(session()) as snapshots:
        [location], _ = snapshots.resolve_inputs([{name: to_array(tensors[name])}], {})
        snapshots.retain()
        return location


def tensor_multiply(a: ColumnOrName, b: ColumnOrName) -> Column:
    """The elementwise product, broadcast."""
    return _call_function("tensor_multiply", a, b)


def tensor_activation(t: ColumnOrName, kind: Column | str) -> Column:
    """``relu``, ``gelu``, ``silu``, ``sigmoid`` or ``tanh`` of each element, or ``softmax`` along the last axis."""
    return _call_function("tensor_activation", t, F.lit(kind))


def tensor_pool(x: ColumnOrName, kind: Column | str, **attributes: Attribute) -> Column:
    """The ``max`` or ``average`` of each window. The attributes are a convolution's, with ``kernel_shape``."""
    return _call_function("tensor_pool", x, F.lit(kind), _to_map_column(attributes))


def tensor_batch_norm(
    x: ColumnOrName,
    scale: ColumnOrName,
    bias: ColumnOrName,
    mean: ColumnOrName,
    variance: ColumnOrName,
    epsilon: Column | float = 1e-5,
) -> Column:
    """Batch normalization along axis 1, with stored statistics."""
    return _call_function("tensor_batch_norm", x, scale, bias, mean, variance, F.lit(epsilon).cast("double"))


def tensor_reduce(t: ColumnOrName, kind: Column | str, axes: Column | Sequence[int]) -> Column:
    """The ``sum``, ``mean``, ``max`` or ``min`` over the axes, which are dropped."""
    return _call_function("tensor_reduce", t, F.lit(kind), _to_array_column(axes, "int"))


def tensor_slice(t: ColumnOrName, axis: Column | int, start: Column | int, end: Column | int) -> Column:
    """The indices ``start:end`` of one axis."""
    return _call_function("tensor_slice", t, F.lit(axis), F.lit(start), F.lit(end))


def _call_function(name: str, *arguments: ColumnOrName) -> Column:
    if is_remote():
        # The query may have no read, which would otherwise attach the jar.
        session()
    return F.call_function(name, *arguments)


def _to_array_column(items: Column | Sequence[float], element_type: str) -> Column:
    return (items if isinstance(items, Column) else F.array(*map(F.lit, items))).cast(f"array<{element_type}>")


def _to_map_column(attributes: Mapping[str, Attribute]) -> Column:
    entries = []
    for name, value in attributes.items():
        entries += [F.lit(name), F.lit(str(value) if isinstance(value, int | str) else ",".join(map(str, value)))]
    return F.create_map(*entries).cast("map<string,string>")
