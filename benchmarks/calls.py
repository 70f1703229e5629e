"""A call of each SQL function, on operands of several kinds, with the torch code that gives the same result."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch.nn.functional import conv1d, conv2d, unfold

Shape = tuple[int, ...]


@dataclass(frozen=True)
class InputSpec:
    """A checkpoint of `count` tensors."""

    dtype: str
    shape: Shape
    count: int

    def __str__(self) -> str:
        return f"{self.count}-{self.dtype}-{'x'.join(map(str, self.shape))}"


@dataclass(frozen=True)
class Call:
    """`tensor_FUNCTION(t, other, *arguments, attributes)` for each stored tensor `t`."""

    function: str
    kind: str
    stored: InputSpec
    script: Callable[..., torch.Tensor]
    other: Shape | None = None
    """The shape of a float32 tensor that is the second operand for every row."""
    arguments: tuple[float | str | Shape, ...] = ()
    attributes: dict[str, str] = field(default_factory=dict)


def matmul_reference(t: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return t @ other.double() if t.dtype == torch.float64 else t.float() @ other


def add_reference(t: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.add(t, other, alpha=0.1)


def make_norms_reference(axis: int) -> Callable[[torch.Tensor], torch.Tensor]:
    """Accumulates in float32, which is less precise than tensorckpt."""
    return lambda t: (t.float().norm(dim=1) if axis == 0 else t.float().square().sum(0).sqrt()).double()


def singular_values_reference(t: torch.Tensor) -> torch.Tensor:
    """Exact, and on these flat spectra quicker than svd_lowrank at the same accuracy."""
    return torch.linalg.eigvalsh(t.float().T @ t.float()).flip(0)[:4].sqrt().double()


def conv_same_padding(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return conv2d(x.float(), w, padding="same", groups=x.shape[1] // w.shape[1])


def conv_channels_last(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return conv_same_padding(x.permute(0, 3, 1, 2), w).permute(0, 2, 3, 1)


def im2col_reference(x: torch.Tensor) -> torch.Tensor:
    return unfold(x, 3, padding=1)


SAME_PADDING = {"auto_pad": "SAME_UPPER"}
CHANNELS_LAST = {"layout": "channels_last"}
WINDOW = SAME_PADDING | {"kernel_shape": "3,3"}


def create_call_per_function(matrices: InputSpec, images: InputSpec) -> list[Call]:
    rows, columns = matrices.shape
    return [
        Call("matmul", "", matrices, matmul_reference, (columns, 24)),
        Call("im2col", "", images, im2col_reference, attributes=WINDOW),
        Call("conv", "", images, conv_same_padding, (24, images.shape[1], 3, 3), attributes=SAME_PADDING),
        Call("add", "", matrices, add_reference, matrices.shape, (0.1,)),
        Call("cast", "", matrices, torch.Tensor.bfloat16, arguments=("bfloat16",)),
        Call("transpose", "", matrices, torch.t, arguments=((1, 0),)),
        Call("reshape", "", matrices, lambda t: t.reshape(columns, rows).clone(), arguments=((columns, rows),)),
        Call("values", "", matrices, torch.Tensor.double),
        Call("of", "", matrices, lambda t: t.double().half(), arguments=(matrices.shape, "float16")),
        Call("norms", "", matrices, make_norms_reference(0), arguments=(0,)),
        Call("singular_values", "", InputSpec("float32", matrices.shape, 4), singular_values_reference, arguments=(4,)),
    ]


FLOAT32_MATRICES = InputSpec("float32", (2304, 896), 96)
BFLOAT16_MATRICES = InputSpec("bfloat16", (2304, 896), 96)
FLOAT64_MATRICES = InputSpec("float64", (1000, 900), 48)
Q4_K_MATRICES = InputSpec("q4_k", (2304, 768), 16)
BATCHED_MATRICES = InputSpec("float32", (600, 40, 48), 64)
IMAGES = InputSpec("float32", (4, 72, 60, 60), 48)
CHANNELS_LAST_IMAGES = InputSpec("float32", (4, 60, 60, 72), 48)
AUDIO_BATCHES = InputSpec("float32", (2, 80, 3000), 48)

SMALL = create_call_per_function(InputSpec("float32", (96, 160), 16), InputSpec("float32", (2, 8, 30, 30), 16))
LARGE = [
    *create_call_per_function(FLOAT32_MATRICES, IMAGES),
    Call("matmul", "a vector", FLOAT32_MATRICES, matmul_reference, (896,)),
    Call("matmul", "bfloat16", BFLOAT16_MATRICES, matmul_reference, (896, 24)),
    Call("matmul", "bfloat16 times a vector", BFLOAT16_MATRICES, matmul_reference, (896,)),
    Call("matmul", "float64", FLOAT64_MATRICES, matmul_reference, (900, 100)),
    Call("matmul", "q4_k", Q4_K_MATRICES, matmul_reference, (768, 24)),
    Call("matmul", "batched", BATCHED_MATRICES, matmul_reference, (600, 48, 40)),
    Call(
        "im2col",
        "channels last",
        CHANNELS_LAST_IMAGES,
        lambda x: im2col_reference(x.permute(0, 3, 1, 2)),
        attributes=WINDOW | CHANNELS_LAST,
    ),
    Call(
        "conv",
        "channels last",
        CHANNELS_LAST_IMAGES,
        conv_channels_last,
        (40, 72, 3, 3),
        attributes=SAME_PADDING | CHANNELS_LAST,
    ),
    Call("conv", "depthwise", IMAGES, conv_same_padding, (72, 1, 3, 3), attributes=SAME_PADDING | {"group": "72"}),
    Call(
        "conv",
        "depthwise, channels last",
        CHANNELS_LAST_IMAGES,
        conv_channels_last,
        (72, 1, 7, 7),
        attributes=SAME_PADDING | CHANNELS_LAST | {"group": "72"},
    ),
    Call(
        "conv",
        "1-d, strided",
        AUDIO_BATCHES,
        lambda x, w: conv1d(x, w, stride=3),
        (96, 80, 5),
        attributes={"strides": "3"},
    ),
    Call("add", "a row to bfloat16", BFLOAT16_MATRICES, add_reference, (896,), (0.1,)),
    Call("add", "a column to float64", FLOAT64_MATRICES, add_reference, (1000, 1), (0.1,)),
    Call("cast", "q4_k", Q4_K_MATRICES, torch.Tensor.half, arguments=("float16",)),
    Call("cast", "float64", FLOAT64_MATRICES, torch.Tensor.float, arguments=("float32",)),
    Call("transpose", "bfloat16", BFLOAT16_MATRICES, torch.t, arguments=((1, 0),)),
    Call("transpose", "batched", BATCHED_MATRICES, lambda t: t.permute(1, 0, 2), arguments=((1, 0, 2),)),
    Call("norms", "bfloat16 columns", BFLOAT16_MATRICES, make_norms_reference(1), arguments=(1,)),
    Call("norms", "float64", FLOAT64_MATRICES, lambda t: t.norm(dim=1), arguments=(0,)),
]
