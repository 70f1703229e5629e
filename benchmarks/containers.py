"""A writer for each format, and its fastest Python reader, memory-mapped where possible."""

import mmap
import pickle
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cbor2
import models
import msgpack
import numpy as np
import onnx
import peers
import torch
import torch.distributed.checkpoint as dcp
from onnx import helper, numpy_helper
from weights import Tensors

BURN_METADATA = {
    "float": "f32",
    "int": "i32",
    "format": "burn_core::record::file::NamedMpkFileRecorder<burn_core::record::settings::FullPrecisionSettings>",
    "version": "0.20.1",
    "settings": "burn_core::record::settings::FullPrecisionSettings",
}
BURNPACK_ALIGNMENT = 256
PADDLE_FLOAT32 = 5


@dataclass
class Container:
    file: str
    save: models.Save
    load: Callable[[Path], Tensors]
    """Takes the same path as `save`."""
    dtype: torch.dtype = torch.float32
    gigabytes: float = 1


def to_arrays(tensors: Tensors) -> dict[str, Any]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def view_as_float32(buffer: Any, shape: Any, offset: int = 0) -> torch.Tensor:
    return torch.frombuffer(buffer, dtype=torch.float32, count=torch.Size(shape).numel(), offset=offset).view(*shape)


def map_file(file: Path) -> mmap.mmap:
    with file.open("rb") as opened:
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_COPY)


def load_dcp(file: Path) -> Tensors:
    metadata = dcp.FileSystemReader(file.parent).read_metadata().state_dict_metadata
    tensors = {name: torch.empty(entry.size, dtype=entry.properties.dtype) for name, entry in metadata.items()}
    dcp.load(tensors, checkpoint_id=file.parent, no_dist=True)
    return tensors


def save_npy(tensors: Tensors, file: Path) -> None:
    for name, array in to_arrays(tensors).items():
        np.save(file.with_name(f"{name}.npy"), array)


def load_npy(file: Path) -> Tensors:
    return {item.stem: torch.from_numpy(np.load(item, mmap_mode="c")) for item in file.parent.glob("*.npy")}


def load_npz(file: Path) -> Tensors:
    def load_member(name: str) -> tuple[str, torch.Tensor]:
        with np.load(file) as archive:
            return name.removesuffix(".npy"), torch.from_numpy(archive[name])

    with zipfile.ZipFile(file) as archive:
        return dict(peers.map_parallel(load_member, archive.namelist()))


def save_onnx(tensors: Tensors, file: Path, typed: bool = False, external: bool = False) -> None:
    """`typed` is for float16 in int32_data, as converters to half precision leave it."""
    model = helper.make_model(helper.make_graph([], "weights", [], []))
    for name, array in to_arrays(tensors).items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        if typed:
            tensor.int32_data.extend(array.view(np.uint16).ravel().tolist())
        else:
            tensor.raw_data = array.tobytes()
        model.graph.node.append(helper.make_node("Identity", [name], [f"{name}.out"]))
    onnx.save(model, file, save_as_external_data=external, location="model.data", size_threshold=0)


def load_onnx(file: Path) -> Tensors:
    def decode_tensor(tensor: onnx.TensorProto) -> tuple[str, torch.Tensor]:
        return tensor.name, torch.from_numpy(numpy_helper.to_array(tensor))

    return dict(peers.map_parallel(decode_tensor, onnx.load(file).graph.initializer))


def load_onnx_external(file: Path) -> Tensors:
    data, tensors = map_file(file.with_name("model.data")), {}
    for tensor in onnx.load(file, load_external_data=False).graph.initializer:
        location = {entry.key: entry.value for entry in tensor.external_data}
        tensors[tensor.name] = view_as_float32(data, tensor.dims, int(location["offset"]))
    return tensors


def save_paddle_variables(tensors: Tensors, file: Path) -> None:
    """A size is a varint in field 2 of the description, which is how ONNX encodes a tensor's data_type."""
    for name, array in to_arrays(tensors).items():
        description = bytes([1 << 3, PADDLE_FLOAT32])
        for size in array.shape:
            description += onnx.TensorProto(data_type=size).SerializeToString()
        with file.with_name(name).open("wb") as out:
            out.writelines([struct.pack("<16xi", len(description)), description, array.data])


def load_paddle_variables(file: Path) -> Tensors:
    tensors = {}
    for item in file.parent.iterdir():
        data = map_file(item)
        start = 20 + struct.unpack_from("<i", data, 16)[0]
        last = onnx.TensorProto.FromString(data[20:start]).data_type
        tensors[item.name] = view_as_float32(data, ((len(data) - start) // 4 // last, last), start)
    return tensors


def save_pickle(tensors: Tensors, file: Path) -> None:
    file.write_bytes(pickle.dumps(to_arrays(tensors), protocol=4))


def load_pickle(file: Path) -> Tensors:
    with file.open("rb") as opened:
        return {name: torch.from_numpy(array) for name, array in pickle.load(opened).items()}


def save_burn_record(tensors: Tensors, file: Path) -> None:
    item = {
        name: {"id": str(index), "param": {"bytes": array.tobytes(), "shape": array.shape, "dtype": "F32"}}
        for index, (name, array) in enumerate(to_arrays(tensors).items())
    }
    file.write_bytes(msgpack.packb({"metadata": BURN_METADATA, "item": item, "_b": []}))


def load_burn_record(file: Path) -> Tensors:
    item = msgpack.unpackb(map_file(file))["item"]
    return {name: view_as_float32(entry["param"]["bytes"], entry["param"]["shape"]) for name, entry in item.items()}


def align_offset(position: int) -> int:
    return position + -position % BURNPACK_ALIGNMENT


def save_burnpack(tensors: Tensors, file: Path) -> None:
    entries: dict[str, Any] = {}
    end = 0
    for name, tensor in tensors.items():
        start, end = align_offset(end), align_offset(end) + tensor.nbytes
        entries[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": [start, end]}
    header = cbor2.dumps({"tensors": entries})
    with file.open("wb") as out:
        out.write(struct.pack("<4sHI", b"NRUB", 1, len(header)) + header)
        for array in to_arrays(tensors).values():
            out.seek(align_offset(out.tell()))
            out.write(array.data)


def load_burnpack(file: Path) -> Tensors:
    data = map_file(file)
    end = 10 + struct.unpack_from("<I", data, 6)[0]
    entries = cbor2.loads(data[10:end])["tensors"]
    return {
        name: view_as_float32(data, item["shape"], align_offset(end) + item["data_offsets"][0])
        for name, item in entries.items()
    }


CONTAINERS = {
    "torch zip": Container("model.pt", torch.save, partial(torch.load, mmap=True), torch.bfloat16, 2),
    "torch legacy": Container(
        "model.pt",
        partial(torch.save, _use_new_zipfile_serialization=False),
        partial(torch.load, weights_only=False),
        torch.bfloat16,
    ),
    "DCP": Container(
        ".metadata",
        lambda tensors, directory: dcp.save(tensors, checkpoint_id=directory.parent, no_dist=True),
        load_dcp,
        torch.bfloat16,
    ),
    "npy files": Container("any.npy", save_npy, load_npy),
    "npz": Container("model.npz", lambda tensors, directory: np.savez(directory, **to_arrays(tensors)), load_npz),
    "compressed npz": Container(
        "model.npz",
        lambda tensors, directory: np.savez_compressed(directory, **to_arrays(tensors)),
        load_npz,
        gigabytes=0.4,
    ),
    "ONNX": Container("model.onnx", save_onnx, load_onnx),
    "ONNX external data": Container("model.onnx", partial(save_onnx, external=True), load_onnx_external, gigabytes=2),
    "ONNX int32_data": Container("model.onnx", partial(save_onnx, typed=True), load_onnx, torch.float16, 0.2),
    "Paddle variables": Container("any", save_paddle_variables, load_paddle_variables),
    "Paddle pickle": Container("model.pdparams", save_pickle, load_pickle),
    "Burn record": Container("model.mpk", save_burn_record, load_burn_record),
    "Burnpack": Container("model.bpk", save_burnpack, load_burnpack),
}
