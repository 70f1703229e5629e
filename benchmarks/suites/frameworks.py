"""stats of 1 GB in the TensorFlow and JAX formats, beside each one's own library and NumPy.

A case runs if its library is installed. They do not all fit in one environment.
"""

import importlib
import importlib.util
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import CORES, Bench, Case

Arrays = dict[str, np.ndarray]
SHAPE, TENSORS = (2000, 3900), 32
BLOCK = 1 << 16


def compute_norm(values: Any) -> float:
    flat, squares = np.asarray(values).reshape(-1), 0.0
    for start in range(0, len(flat), BLOCK):
        block = flat[start : start + BLOCK]
        block.min(), block.max(), block.sum()
        squares += float(np.einsum("i,i", block, block))
    return math.sqrt(squares)


def compute_total_norm(load: Callable[[Any], Any], keys: Iterable[Any]) -> float:
    with ThreadPoolExecutor(CORES) as pool:
        return math.hypot(*pool.map(lambda key: compute_norm(load(key)), keys))


def save_bundle(tf: Any, arrays: Arrays, directory: Path) -> None:
    names = list(arrays)
    tf.raw_ops.SaveV2(
        prefix=f"{directory}/ckpt",
        tensor_names=names,
        shape_and_slices=[""] * len(names),
        tensors=list(arrays.values()),
    )


def read_bundle(tf: Any, directory: Path) -> float:
    names = tf.train.load_checkpoint(f"{directory}/ckpt").get_variable_to_shape_map()
    return compute_total_norm(lambda name: tf.train.load_variable(f"{directory}/ckpt", name), names)


def save_tflite(tf: Any, arrays: Arrays, directory: Path) -> None:
    function = tf.function(lambda x: [x @ tf.constant(item) for item in arrays.values()])
    graph = function.get_concrete_function(tf.TensorSpec((1, SHAPE[0])))
    (directory / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([graph]).convert())


def read_tflite(tf: Any, directory: Path) -> float:
    model = tf.lite.Interpreter(str(directory / "model.tflite"))
    weights = [item["index"] for item in model.get_tensor_details() if math.prod(item["shape"]) == math.prod(SHAPE)]
    return compute_total_norm(model.get_tensor, weights)


def save_hdf5(h5py: Any, arrays: Arrays, directory: Path) -> None:
    with h5py.File(directory / "model.weights.h5", "w") as file:
        file.update(arrays)


def read_hdf5(h5py: Any, directory: Path) -> float:
    with h5py.File(directory / "model.weights.h5") as file:
        return compute_total_norm(lambda name: file[name][...], list(file))


def save_flax(flax: Any, arrays: Arrays, directory: Path) -> None:
    (directory / "flax_model.msgpack").write_bytes(flax.serialization.msgpack_serialize(arrays))


def read_flax(flax: Any, directory: Path) -> float:
    arrays = flax.serialization.msgpack_restore((directory / "flax_model.msgpack").read_bytes())
    return compute_total_norm(arrays.get, arrays)


def save_orbax(orbax: Any, arrays: Arrays, directory: Path) -> None:
    orbax.PyTreeCheckpointer().save(directory / "step", arrays)


def read_orbax(orbax: Any, directory: Path) -> float:
    arrays = orbax.PyTreeCheckpointer().restore(directory / "step")
    return compute_total_norm(arrays.get, arrays)


FORMATS = {
    "a TensorFlow bundle": ("tensorflow", save_bundle, read_bundle),
    "TFLite": ("tensorflow", save_tflite, read_tflite),
    "HDF5": ("h5py", save_hdf5, read_hdf5),
    "Flax": ("flax", save_flax, read_flax),
    "Orbax": ("orbax.checkpoint", save_orbax, read_orbax),
}


def make_input(save: Callable[[Arrays, Path], None], count: int, directory: Path) -> None:
    random = np.random.default_rng(0)
    save({f"w{index}": 0.02 * random.standard_normal(SHAPE, np.float32) for index in range(count)}, directory)


def compute_norm_with_tensorckpt(bench: Bench, directory: Path) -> float:
    return math.hypot(*(row["l2_norm"] for row in bench.load(directory, view="stats").collect()))


def is_close(ours: Any, baseline: Any) -> bool:
    return math.isclose(ours, baseline, rel_tol=1e-3)


def generate_cases(bench: Bench) -> Iterator[Case]:
    for label, (module, save, read) in FORMATS.items():
        name = f"stats of {label}"
        if bench.is_selected(name) and importlib.util.find_spec(module.partition(".")[0]):
            library = importlib.import_module(module)
            directory = bench.get_or_create_input(
                label.split()[-1], partial(make_input, partial(save, library), bench.scale_count(TENSORS))
            )
            yield Case(
                name,
                partial(compute_norm_with_tensorckpt, bench, directory),
                {module: partial(read, library, directory)},
                2,
                None,
                is_close,
            )
