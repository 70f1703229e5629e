"""Synthetic checkpoints with realistic shapes."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file

Shapes = dict[str, tuple[int, ...]]
Save = Callable[[dict[str, torch.Tensor], Path], None]


def get_decoder_shapes(
    layers: int, width: int = 1536, inner: int = 8960, vocabulary: int = 151936, experts: int = 1
) -> Shapes:
    """By default the proportions of Qwen2.5-1.5B."""
    shapes: Shapes = {"embed.weight": (vocabulary, width)}
    for layer in range(layers):
        parts: Shapes = {"q": (width, width), "k": (256, width), "v": (256, width), "o": (width, width)}
        parts |= {"norm1": (width,), "norm2": (width,)}
        for expert in range(experts):
            size = inner // experts
            parts |= {f"{expert}.gate": (size, width), f"{expert}.up": (size, width), f"{expert}.down": (width, size)}
        shapes |= {f"layers.{layer}.{part}.weight": shape for part, shape in parts.items()}
    return shapes


def write_pair(
    directory: Path, shapes: Shapes, dtype: torch.dtype, save: Save = save_file, file: str = "model.safetensors"
) -> None:
    """Writes `base` and a slightly changed `tuned`. Values repeat with a long odd period, to be made quickly."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(10_000_019, generator=generator)
    scale = 0.02 if dtype.is_floating_point and dtype.itemsize > 1 else 20
    for side, values in (("base", weights), ("tuned", weights + 0.01 * weights.roll(1))):
        period = (values * scale).to(dtype)
        tensors = {}
        for index, (name, shape) in enumerate(shapes.items()):
            count, start = torch.Size(shape).numel(), index * 7919 % len(period)
            repeated = period if start + count <= len(period) else period.repeat((start + count) // len(period) + 1)
            tensors[name] = repeated[start : start + count].reshape(shape).clone()
        (directory / side).mkdir(exist_ok=True)
        save(tensors, directory / side / file)
