"""Converts between a tensor's bytes and NumPy arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np

_NUMPY_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_ML_DTYPES = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
# NumPy stores each element of these dtypes in a whole byte.
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}

DTYPES = (
    {name: np.dtype(name) for name in _NUMPY_DTYPES.split()}
    | {name: np.dtype(getattr(ml_dtypes, name)) for name in [*_ML_DTYPES.split(), *_PACKED_BITS]}
    | {"complex32": np.dtype("complex64"), "string": np.dtype(object)}
)
NATIVE_LAYOUT_DTYPES = frozenset(f"{_NUMPY_DTYPES} {_ML_DTYPES}".split())
"""The dtypes whose stored bytes match NumPy's memory layout."""


def get_widened_dtype(dtype: str) -> np.dtype:
    """Maps the floats of ml_dtypes to float32, since NumPy would accumulate sums in their low precision."""
    return DTYPES["float32" if dtype in _ML_DTYPES.split() or dtype == "float4_e2m1fn" else dtype]


def decode(dtype: str, count: int, data: bytes | bytearray) -> np.ndarray:
    """Returns ``count`` elements as a flat array, which may share memory with ``data``."""
    if dtype not in DTYPES:
        raise ValueError(f"NumPy has no {dtype}; convert the tensor with tensor_cast or cast='float32'")
    if dtype == "string":
        return _decode_strings(count, data)
    if dtype == "complex32":
        return np.frombuffer(data, np.float16).astype(np.float32).view(np.complex64)
    if bits := _PACKED_BITS.get(dtype):
        codes = np.frombuffer(data, np.uint8)[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
        return codes.ravel()[:count].view(DTYPES[dtype])
    return np.frombuffer(data, DTYPES[dtype])


def _decode_strings(count: int, data: bytes | bytearray) -> np.ndarray:
    strings, end = np.empty(count, object), 0
    for index in range(count):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        strings[index] = bytes(data[start:end])
    return strings


def flatten_tree(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yields the leaves of nested dicts and lists, named by their keys joined with dots."""
    if isinstance(node, Mapping | list | tuple):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from flatten_tree(child, path if key == "." else (*path, str(key)))
    elif node is not None:
        yield ".".join(path), node


def describe_array(value: Any) -> tuple[str, list[int], int]:
    """Returns the dtype name, shape and byte count of ``to_array(value)``, without copying it from its device."""
    if is_torch_tensor(value):
        return str(value.dtype).removeprefix("torch."), list(value.shape), value.numel() * value.element_size()
    array = value if hasattr(value, "nbytes") else np.asarray(value)
    return array.dtype.name, list(array.shape), array.nbytes


def to_array(value: Any) -> np.ndarray:
    """Converts an array-like. A torch tensor may be on any device, require gradients or have a dtype of ml_dtypes."""
    if not is_torch_tensor(value):
        return np.asarray(value)
    import torch

    dtype = describe_array(value)[0]
    if dtype not in NATIVE_LAYOUT_DTYPES or value.is_meta:
        raise ValueError(f"cannot convert a torch tensor of dtype {dtype} on device {value.device}")
    dense = value.detach().cpu().to_dense().resolve_conj().resolve_neg()
    # A vector with one element counts as contiguous at any stride, which view() then rejects.
    flat = dense.contiguous().as_strided([dense.numel()], [1])
    return flat.view(torch.uint8).numpy().view(DTYPES[dtype]).reshape(dense.shape)


def is_torch_tensor(value: Any) -> bool:
    return any(base.__module__ == "torch" and base.__name__ == "Tensor" for base in type(value).__mro__)


def encode(array: np.ndarray) -> tuple[str, bytes]:
    """Returns the dtype name and the row-major, little-endian bytes of ``array``."""
    if array.dtype.kind in "SUO" and all(isinstance(item, str | bytes) for item in array.flat):
        strings = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return "string", b"".join(len(item).to_bytes(4, "little") + item for item in strings)
    dtype = array.dtype.name
    if dtype not in DTYPES:
        raise ValueError(f"unsupported dtype {dtype}; expected one of {', '.join(DTYPES)}")
    data = array.astype(DTYPES[dtype], copy=False).tobytes()
    if bits := _PACKED_BITS.get(dtype):
        codes = np.frombuffer(data + bytes(-len(data) % (8 // bits)), np.uint8).reshape(-1, 8 // bits)
        shifted = (codes & (2**bits - 1)) << np.arange(0, 8, bits, dtype=np.uint8)
        data = np.bitwise_or.reduce(shifted, axis=1).tobytes()
    return dtype, data
