"""Diffs of quantized models against 1 GB originals. Each peer decodes with the library, and compares in torch."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import Bench, Case
from peers import compute_diff_metrics, load_mapped
from safetensors import safe_open
from safetensors.torch import save_file
from table import Input, Job, collect_by_name, create_cases

SIZE = 4096
MODULES = [f"layers.{index}.fc" for index in range(30)]
BLOCK_ELEMENTS = 1 << 18
Tensors = dict[str, torch.Tensor]
Decoder = Callable[[Path], Iterable[tuple[str, torch.Tensor]]]


def create_weight() -> torch.Tensor:
    return (torch.randn(SIZE, SIZE, generator=torch.Generator().manual_seed(0)) * 0.02).bfloat16()


def save_modules(
    parts: Tensors, directory: Path, config: object = None, metadata: dict[str, str] | None = None
) -> None:
    """Saves a copy of `parts` in every module."""
    tensors = {f"{module}.{name}": part.clone() for module in MODULES for name, part in parts.items()}
    save_file(tensors, directory / "model.safetensors", metadata)
    if config:
        (directory / "config.json").write_text(json.dumps({"quantization_config": config}))


def save_torchao(_: Bench, directory: Path) -> None:
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict
    from torchao.quantization import Int8Tensor, PerRow

    weight = Int8Tensor.from_hp(create_weight(), PerRow())
    tensors, metadata = flatten_tensor_state_dict({f"{module}.weight": weight for module in MODULES})
    save_file(tensors, directory / "model.safetensors", metadata)


def decode_torchao(directory: Path) -> Iterator[tuple[str, torch.Tensor]]:
    from torchao.prototype.safetensors.safetensors_support import unflatten_tensor_state_dict

    with safe_open(directory / "model.safetensors", "pt") as file:
        weights, _ = unflatten_tensor_state_dict({name: file.get_tensor(name) for name in file.keys()}, file.metadata())  # noqa: SIM118
    return ((name, weight.dequantize(torch.float32)) for name, weight in weights.items())


def save_microscaled(element_type: torch.dtype, _: Bench, directory: Path) -> None:
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    weight = MXTensor.to_mx(create_weight(), element_type, 32)
    codes = weight.qdata.view(torch.int8) if weight.qdata.dtype == torch.uint8 else weight.qdata
    parts = {"weight": codes, "weight_scale_inv": weight.scale.view(torch.uint8).reshape(SIZE, -1)}
    save_modules(parts, directory, {"quant_method": "mxfp8"})


def decode_microscaled(directory: Path) -> Iterator[tuple[str, torch.Tensor]]:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    tensors = load_mapped(directory)
    for name in (f"{module}.weight" for module in MODULES):
        yield name, Fp8Dequantize(None)._dequantize_one(tensors[name], tensors[f"{name}_scale_inv"], torch.float32)


def save_auto_round(_: Bench, directory: Path) -> None:
    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    linear = torch.nn.Linear(SIZE, SIZE, bias=False)
    linear.weight.data = create_weight().float()
    packed = QuantLinear(4, 128, SIZE, SIZE, False)
    packed.pack(linear, linear.weight.data.unflatten(1, (-1, 128)).abs().amax(2) / 7, 8, None, device="cpu")
    config = {"quant_method": "auto-round", "packing_format": "auto_round:auto_gptq", "bits": 4, "group_size": 128}
    save_modules(packed.state_dict(), directory, config)


def decode_auto_round(directory: Path) -> Iterator[tuple[str, torch.Tensor]]:
    """The library decodes only within `forward`, so this takes the operand of its product."""
    from unittest.mock import patch

    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    tensors = load_mapped(directory)
    packed = QuantLinear(4, 128, SIZE, SIZE, False)
    for module in MODULES:
        packed.load_state_dict({name: tensors[f"{module}.{name}"] for name in packed.state_dict()}, assign=True)
        with patch("torch.matmul", return_value=torch.zeros(1, SIZE)) as matmul:
            packed(torch.zeros(1, SIZE))
        yield f"{module}.weight", matmul.call_args.args[1].T


def save_gguf(_: Bench, directory: Path) -> None:
    import gguf

    block_type = gguf.GGMLQuantizationType.PTQ1_0
    codes = gguf.quants.quantize(create_weight().float().numpy(), block_type)
    writer = gguf.GGUFWriter(directory / "model.gguf", "benchmark")
    for module in MODULES:
        writer.add_tensor(f"{module}.weight", codes, raw_dtype=block_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def decode_gguf(directory: Path) -> Iterator[tuple[str, torch.Tensor]]:
    import gguf

    for tensor in gguf.GGUFReader(directory / "model.gguf").tensors:
        yield tensor.name, torch.from_numpy(gguf.quants.dequantize(tensor.data, tensor.tensor_type))


def save_matmul_nbits(_: Bench, directory: Path) -> None:
    import onnx
    from onnxruntime.quantization import matmul_nbits_quantizer as ort

    quantizer = ort.DefaultWeightOnlyQuantizer(ort.DefaultWeightOnlyQuantConfig(block_size=32, is_symmetric=True))
    codes, scales, _ = quantizer.qbits_block_quant(create_weight().float().numpy())
    attributes = {"domain": "com.microsoft", "K": SIZE, "N": SIZE, "bits": 4, "block_size": 32}
    nodes = []
    initializers: list[object] = []
    for module in MODULES:
        names = [f"{module}.weight_Q4", f"{module}.weight_scales"]
        initializers += map(onnx.numpy_helper.from_array, (codes, scales), names)
        nodes.append(onnx.helper.make_node("MatMulNBits", ["x", *names], [module], **attributes))
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph(nodes, "model", [], [], initializers)), directory / "model.onnx"
    )


def decode_matmul_nbits(directory: Path) -> Iterator[tuple[str, torch.Tensor]]:
    """ONNX Runtime has no decoder in Python."""
    import onnx

    arrays = {it.name: onnx.numpy_helper.to_array(it) for it in onnx.load(directory / "model.onnx").graph.initializer}
    for name in (f"{module}.weight" for module in MODULES):
        codes = torch.from_numpy(arrays[f"{name}_Q4"])
        levels = torch.stack([codes & 15, codes >> 4], -1).reshape(-1, 32).float().sub_(8)
        yield name, levels.mul_(torch.from_numpy(arrays[f"{name}_scales"]).reshape(-1, 1)).reshape(SIZE, SIZE).T


ORIGINAL = Input("matrices", lambda _, directory: save_modules({"weight": create_weight()}, directory))
SCHEMES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "torchao int8": (save_torchao, decode_torchao),
    "MXFP8": (partial(save_microscaled, torch.float8_e4m3fn), decode_microscaled),
    "FP4 experts": (partial(save_microscaled, torch.float4_e2m1fn_x2), decode_microscaled),
    "AutoRound": (save_auto_round, decode_auto_round),
    "ptq1_0": (save_gguf, decode_gguf),
    "MatMulNBits": (save_matmul_nbits, decode_matmul_nbits),
}


def run_diff(bench: Bench, directory: Path) -> dict[str, object]:
    return collect_by_name(bench, directory, "l2_diff", view="diff", base=ORIGINAL.get_directory(bench))


def compute_peer_diff(decode: Decoder, bench: Bench, directory: Path) -> dict[str, float]:
    original = load_mapped(ORIGINAL.get_directory(bench))
    norms = {}
    for name, weight in decode(directory):
        blocks = zip(
            original[name].flatten().split(BLOCK_ELEMENTS), weight.flatten().split(BLOCK_ELEMENTS), strict=True
        )
        norms[name] = float(np.sqrt(sum(compute_diff_metrics(b.float(), x.float()) for b, x in blocks)))
    return norms


def generate_cases(bench: Bench) -> Iterator[Case]:
    jobs = (
        Job(
            f"diff, {name}",
            Input(name, save),
            run_diff,
            {"library": partial(compute_peer_diff, decode)},
            reads=(),
            extra_inputs=(ORIGINAL,),
        )
        for name, (save, decode) in SCHEMES.items()
    )
    return create_cases(jobs, bench)
