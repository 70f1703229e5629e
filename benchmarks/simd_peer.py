"""A native peer for audits and diffs: NumKong's SIMD reductions over mapped bfloat16 safetensors, on every core.

It counts no zeros, non-finite or changed elements, so it does less than tensorckpt.
With one directory it prints each tensor's norm as JSON, and with two the norm of each difference.
"""

import json
import math
import mmap
import multiprocessing
import struct
import sys
from functools import cache
from pathlib import Path

import numkong

CHUNK_ELEMENTS = 1 << 17
DTYPE = "bfloat16"


@cache
def map_tensors(directory: Path) -> dict[str, memoryview]:
    with open(directory / "model.safetensors", "rb") as file:
        (header_length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(header_length))
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[file.tell() :]
    header.pop("__metadata__", None)
    return {name: data[slice(*entry["data_offsets"])].cast("H") for name, entry in header.items()}


def compute_norm(name: str, directories: list[Path]) -> float:
    """Computes the moments and extremes of one tensor, or the norms of two and their distance."""
    tensors = [map_tensors(directory)[name] for directory in directories]
    squares = 0.0
    for start in range(0, len(tensors[0]), CHUNK_ELEMENTS):
        chunks = [tensor[start : start + CHUNK_ELEMENTS] for tensor in tensors]
        if len(chunks) == 1:
            numkong.minmax(chunks[0], dtype=DTYPE)
            squares += numkong.moments(chunks[0], dtype=DTYPE)[1]
        else:
            for chunk in chunks:
                numkong.dot(chunk, chunk, dtype=DTYPE)
            squares += numkong.sqeuclidean(*chunks, dtype=DTYPE)
    return math.sqrt(squares)


def compute_norms(directories: list[Path]) -> dict[str, float]:
    tensors = map_tensors(directories[0])
    names = sorted(tensors, key=lambda name: len(tensors[name]), reverse=True)
    with multiprocessing.get_context("fork").Pool() as pool:
        norms = pool.starmap(compute_norm, [(name, directories) for name in names], chunksize=1)
    return dict(zip(names, norms, strict=True))


if __name__ == "__main__":
    print(json.dumps(compute_norms([Path(argument) for argument in sys.argv[1:]])))
