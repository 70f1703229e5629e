"""Packed weights against bfloat16, an adapter's merge and an average, each beside a torch script."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import bitsandbytes.functional as bnb
import torch
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from harness import CORES, Bench, Case
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

Parts = dict[str, torch.Tensor]
OUTPUTS, INPUTS, GROUP, RANK = 2048, 8192, 128, 16
EXPERTS = "experts.gate_up_proj"
SHIFTS = torch.arange(0, 32, 4, dtype=torch.int32)
AWQ_SHIFTS = SHIFTS[[0, 4, 1, 5, 2, 6, 3, 7]]


def generate_words(*shape: int) -> torch.Tensor:
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def generate_scales(*shape: int) -> torch.Tensor:
    return (torch.rand(shape) / 100).half()


def pack_compressed() -> Parts:
    shape = torch.tensor([OUTPUTS, INPUTS])
    return {
        "weight_packed": generate_words(OUTPUTS, INPUTS // 8),
        "weight_scale": generate_scales(OUTPUTS, INPUTS // GROUP),
        "weight_shape": shape,
    }


def decode_compressed(parts: Parts) -> torch.Tensor:
    codes = unpack_from_int32(parts["weight_packed"], 4, torch.Size([OUTPUTS, INPUTS]))
    return (codes.unflatten(1, (-1, GROUP)) * parts["weight_scale"].float()[..., None]).flatten(1)


def pack_nvfp4() -> Parts:
    return {
        "weight_packed": generate_words(OUTPUTS, INPUTS // 8).view(torch.uint8),
        "weight_scale": (torch.rand(OUTPUTS, INPUTS // 16) * 400).to(torch.float8_e4m3fn),
        "weight_global_scale": torch.tensor([40000.0]),
    }


def decode_nvfp4(parts: Parts) -> torch.Tensor:
    codes = unpack_fp4_from_uint8(parts["weight_packed"], OUTPUTS, INPUTS, torch.float32)
    scale = parts["weight_scale"].float() / parts["weight_global_scale"]
    return (codes.unflatten(1, (-1, 16)) * scale[..., None]).flatten(1)


def pack_transposed(rows: int, columns: int) -> Parts:
    groups = INPUTS // GROUP
    return {
        "qweight": generate_words(rows, columns),
        "qzeros": generate_words(groups, OUTPUTS // 8),
        "scales": generate_scales(groups, OUTPUTS),
    }


def decode_transposed(is_awq: bool, parts: Parts) -> torch.Tensor:
    shifts = AWQ_SHIFTS if is_awq else SHIFTS
    packed = parts["qweight"]
    codes = (packed[..., None] >> shifts if is_awq else packed[:, None] >> shifts[:, None]) & 15
    zeros = ((parts["qzeros"][..., None] >> shifts) & 15).reshape(-1, 1, OUTPUTS)
    return ((codes.reshape(-1, GROUP, OUTPUTS) - zeros) * parts["scales"].float()[:, None]).flatten(0, 1).T


def pack_nf4() -> Parts:
    codes, state = bnb.quantize_4bit(torch.randn(OUTPUTS, INPUTS) / 50, quant_type="nf4", compress_statistics=True)
    return {"weight": codes} | {f"weight.{name}": part.clone() for name, part in state.as_dict(packed=True).items()}


def decode_nf4(parts: Parts) -> torch.Tensor:
    state = {name.removeprefix("weight."): part for name, part in parts.items() if name != "weight"}
    return bnb.dequantize_4bit(parts["weight"], bnb.QuantState.from_dict(state, "cpu"))


def pack_mlx() -> Parts:
    grid = OUTPUTS, INPUTS // GROUP
    return {
        "weight": generate_words(OUTPUTS, INPUTS // 8).view(torch.uint32),
        "scales": generate_scales(*grid),
        "biases": -generate_scales(*grid),
    }


def decode_mlx(parts: Parts) -> torch.Tensor:
    codes = ((parts["weight"].view(torch.int32)[..., None] >> SHIFTS) & 15).reshape(OUTPUTS, -1, GROUP)
    return torch.addcmul(parts["biases"].float()[..., None], codes, parts["scales"].float()[..., None]).flatten(1)


def pack_experts() -> Parts:
    return {
        f"{EXPERTS}_blocks": generate_words(1, 5760, 90, 4).view(torch.uint8),
        f"{EXPERTS}_scales": torch.randint(118, 122, (1, 5760, 90), dtype=torch.uint8),
    }


def decode_experts(parts: Parts) -> torch.Tensor:
    return convert_moe_packed_tensors(parts["_blocks"], parts["_scales"], dtype=torch.float32)


def create_compressed_config(format: str) -> dict[str, object]:
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "strategy": "group", "group_size": GROUP}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"all": group}}


SCHEMES: dict[str, tuple[dict[str, object], Callable[[], Parts], Callable[[Parts], torch.Tensor]]] = {
    "compressed-tensors": (create_compressed_config("pack-quantized"), pack_compressed, decode_compressed),
    "NVFP4": (create_compressed_config("nvfp4-pack-quantized"), pack_nvfp4, decode_nvfp4),
    "GPTQ": (
        {"quant_method": "gptq", "format": "gptq_v2", "bits": 4, "group_size": GROUP},
        partial(pack_transposed, INPUTS // 8, OUTPUTS),
        partial(decode_transposed, False),
    ),
    "AWQ": (
        {"quant_method": "awq", "group_size": GROUP},
        partial(pack_transposed, INPUTS, OUTPUTS // 8),
        partial(decode_transposed, True),
    ),
    "bitsandbytes": ({"quant_method": "bitsandbytes"}, pack_nf4, decode_nf4),
    "MLX": ({"quant_method": "mlx", "bits": 4, "group_size": GROUP}, pack_mlx, decode_mlx),
    "MXFP4": ({"quant_method": "mxfp4"}, pack_experts, decode_experts),
}


def make_input(bench: Bench, stem: str, layer: Callable[[], Parts], config: dict[str, object], directory: Path) -> None:
    parts = layer()
    tensors = {f"layers.{i}.{name}": part.clone() for i in range(bench.scale_count(32)) for name, part in parts.items()}
    directory.mkdir(parents=True, exist_ok=True)
    save_file(tensors, directory / f"{stem}model.safetensors")
    (directory / f"{stem}config.json").write_text(json.dumps(config))


def get_bfloat16_input(bench: Bench, index: int) -> Path:
    def layer() -> Parts:
        return {"weight": (torch.randn(OUTPUTS, INPUTS) / 50).bfloat16()}

    return bench.get_or_create_input(f"plain-{index}", partial(make_input, bench, "", layer, {}))


def get_bfloat16_experts_input(bench: Bench) -> Path:
    def layer() -> Parts:
        return {EXPERTS: (torch.randn(1, 2880, 5760) / 50).bfloat16()}

    return bench.get_or_create_input("plain-experts", partial(make_input, bench, "", layer, {}))


def compute_distance(bench: Bench, base: Path, packed: Path) -> float:
    return float(max(row[0] for row in bench.load(packed, view="diff", base=base).select("l2_diff").collect()))


def compute_torch_distance(decode: Callable[[Parts], torch.Tensor], base: Path, packed: Path) -> float:
    stored, largest = load_file(packed / "model.safetensors"), 0.0
    for name, weight in load_file(base / "model.safetensors").items():
        module = name.removesuffix("weight")
        change = (
            decode({key.removeprefix(module): part for key, part in stored.items() if key.startswith(module)}) - weight
        )
        largest = max(largest, float(torch.linalg.vector_norm(change, dim=1).norm()))
    return largest


def are_close(ours: object, baseline: object) -> bool:
    return isinstance(ours, float) and isinstance(baseline, float) and abs(ours / baseline - 1) < 1e-3


def write_with_tensorckpt(bench: Bench, base: Path, out: Path, **options: object) -> None:
    bench.load(base, cast="bfloat16", **options).write.format("tensorckpt").save(str(out / "ours"))


def write_with_torch(change: Callable[[str, torch.Tensor], torch.Tensor], base: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    weights = load_file(base / "model.safetensors")
    save_file({name: change(name, weight.float()).bfloat16() for name, weight in weights.items()}, out / "torch")


def merge_with_torch(adapter: Path, base: Path, out: Path) -> None:
    factors = load_file(adapter / "adapter_model.safetensors")

    def merge(name: str, weight: torch.Tensor) -> torch.Tensor:
        return weight.addmm_(*(factors[name.replace("weight", f"lora_{letter}.weight")] for letter in "BA"))

    write_with_torch(merge, base, out)


def average_with_torch(others: list[Path], base: Path, out: Path) -> None:
    second, third = (load_file(directory / "model.safetensors") for directory in others)
    write_with_torch(lambda name, weight: weight.add_(second[name]).add_(third[name]).div_(3), base, out)


def generate_lora_factors() -> Parts:
    return {"lora_A.weight": torch.randn(RANK, INPUTS) / 50, "lora_B.weight": torch.randn(OUTPUTS, RANK) / 50}


def generate_cases(bench: Bench) -> Iterator[Case]:
    torch.set_num_threads(CORES)
    for scheme, (settings, pack, decode) in SCHEMES.items():
        if bench.is_selected(name := f"diff of {scheme} against 1.1 GB of bfloat16"):
            packed = bench.get_or_create_input(
                scheme, partial(make_input, bench, "", pack, {"quantization_config": settings})
            )
            base = get_bfloat16_experts_input(bench) if scheme == "MXFP4" else get_bfloat16_input(bench, 0)
            peer = partial(compute_torch_distance, decode, base, packed)
            yield Case(
                name, partial(compute_distance, bench, base, packed), {"torch": peer}, 3, results_match=are_close
            )

    out = bench.directory / "transformed"
    clear = partial(shutil.rmtree, out, ignore_errors=True)
    if bench.is_selected(name := "merge of a rank-16 adapter into 1.1 GB"):
        config: dict[str, object] = {"peft_type": "LORA", "lora_alpha": RANK}
        base, adapter = (
            get_bfloat16_input(bench, 0),
            bench.get_or_create_input("adapter", partial(make_input, bench, "adapter_", generate_lora_factors, config)),
        )
        ours = partial(write_with_tensorckpt, bench, base, out, adapter=adapter)
        yield Case(name, ours, {"torch": partial(merge_with_torch, adapter, base, out)}, 2, reset=clear)
    if bench.is_selected(name := "average of three models of 1.1 GB"):
        base, *others = (get_bfloat16_input(bench, index) for index in range(3))
        ours = partial(write_with_tensorckpt, bench, base, out, plus="\n".join(map(str, others)))
        yield Case(name, ours, {"torch": partial(average_with_torch, others, base, out)}, 2, reset=clear)
    clear()
