"""The synthetic model of the table suites. No matrix dimension is a power of two."""

from collections.abc import Callable
from pathlib import Path

import models
import torch
from harness import Bench
from safetensors.torch import save_file
from table import Input

Tensors = dict[str, torch.Tensor]


def get_encoder_shapes(layers: int, vocabulary: int, width: int = 1152, inner: int = 4304) -> models.Shapes:
    """15 million elements a layer, by default."""
    shapes: models.Shapes = {"embed.weight": (vocabulary, width)}
    for layer in range(layers):
        parts = {"qkv": (3 * width, width), "out": (width, width), "fc1": (inner, width), "fc2": (width, inner)}
        for part, shape in parts.items():
            shapes |= {f"blocks.{layer}.{part}.weight": shape, f"blocks.{layer}.{part}.bias": shape[:1]}
    return shapes


def get_shapes_for_size(bench: Bench, gigabytes: float, dtype: torch.dtype) -> models.Shapes:
    """Returns shapes that total `gigabytes`. One tensor accounts for an eighth of it."""
    elements = bench.scale_count(int(gigabytes * 1e9 / dtype.itemsize))
    return get_encoder_shapes(max(1, round(elements * 7 / 8 / 15.2e6)), elements // 8 // 1152)


def create_pair_input(
    name: str,
    gigabytes: float,
    dtype: torch.dtype = torch.bfloat16,
    save: models.Save = save_file,
    file: str = "model.safetensors",
) -> Input:
    """Returns an input with the models `base` and `tuned`, of `gigabytes` each."""
    return Input(
        name,
        lambda bench, directory: models.write_pair(
            directory, get_shapes_for_size(bench, gigabytes, dtype), dtype, save, file
        ),
    )


def create_pair_saver(save_tuned: Callable[[Tensors, Path], object]) -> models.Save:
    """Returns a function that saves `base` as plain safetensors, and `tuned` with `save_tuned`."""

    def save(tensors: Tensors, file: Path) -> None:
        if file.parent.name == "base":
            save_file(tensors, file)
        else:
            save_tuned(tensors, file.parent)

    return save


LARGE = create_pair_input("encoder", 2)
MEDIUM = create_pair_input("encoder-medium", 0.5)
SMALL = Input(
    "encoder-1-MB",
    lambda _, directory: models.write_pair(directory, get_encoder_shapes(6, 1500, 72, 280), torch.bfloat16),
)
