"""Writes a state dict or a module to a directory, without copying the whole model in memory."""

import copy
import inspect
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorckpt._encoding import NATIVE_LAYOUT_DTYPES, describe_array, encode, flatten_tree, is_torch_tensor, to_array

_MAX_SHARD_SIZE = "1GB"
# Pickling copies a NumPy array, so torch.save gets only small ones, such as the state of a random generator.
_MAX_PICKLED_ARRAY_BYTES = 2**20
# The attributes in which PEFT's wrappers keep the module that they replace.
_WRAPPED_MODULE_ATTRIBUTES = ("base_layer", "original_module", "token_adapter")


def get_state(model: Any) -> Mapping[Any, Any]:
    state: Mapping[Any, Any] = model if isinstance(model, Mapping) else model.state_dict()
    return state


def save_model(model: Any, directory: Path) -> None:
    """Of a PEFT model, saves the base model; :func:`save_adapter` saves the rest."""
    state = get_state(model)
    if not hasattr(model, "save_pretrained"):
        _save_state(state, directory)
        return
    # save_pretrained loads the weights that accelerate has offloaded.
    if not getattr(model, "hf_device_map", None):
        _reject_meta_tensors(state)
    keywords: dict[str, Any] = {}
    if has_adapter(model):
        # A shallow copy shares the weights. With the flag set, transformers would save only the adapter.
        model = copy.copy(model.get_base_model() if hasattr(model, "get_base_model") else _unwrap_compiled(model))
        keywords["state_dict"] = _get_state_without_adapters(model)
        if not hasattr(model, "save_pretrained"):
            _save_state(keywords["state_dict"], directory)
            return
        model._hf_peft_config_loaded = False
    if "max_shard_size" in inspect.signature(model.save_pretrained).parameters:
        keywords["max_shard_size"] = _MAX_SHARD_SIZE
    # It also writes the config and the stored names, and a tied weight only once.
    model.save_pretrained(str(directory), **keywords)


def has_adapter(model: Any) -> bool:
    """Returns whether ``model.save_pretrained`` writes a PEFT adapter instead of the whole model."""
    return hasattr(model, "get_base_model") or bool(getattr(model, "_hf_peft_config_loaded", False))


def has_unmerged_adapter(model: Any) -> bool:
    """Returns whether the output of ``model`` depends on an adapter that its base weights do not include."""
    if not has_adapter(model):
        return False
    layers = [module for module in model.modules() if hasattr(module, "merged_adapters")]
    if not any(layer.merged_adapters for layer in layers):
        # Prompt tuning has no such layers.
        return not layers or not all(layer.disable_adapters for layer in layers)
    # Otherwise neither the base weights nor their sum with the adapter give the model's output.
    if not all(layer.merged_adapters and not layer.disable_adapters for layer in layers):
        raise ValueError(
            "a PEFT model's adapter is merged into only some of its modules, or is both merged and disabled; "
            "call unmerge_adapter(), or pass the result of merge_and_unload()"
        )
    return False


def save_adapter(model: Any, directory: Path) -> None:
    if not has_adapter(model):
        save_model(model, directory)
        return
    from peft import get_peft_model_state_dict

    active = model.active_adapters() if callable(model.active_adapters) else model.active_adapters
    if len(active) != 1:
        raise ValueError(f"a PEFT model must have one active adapter; got {active}")
    if model.peft_config[active[0]].peft_type == "LORA":
        _reject_rescaled_lora(model, active[0])
    # The default of save_embedding_layers downloads the base's config to detect a resized vocabulary.
    state = get_peft_model_state_dict(model, adapter_name=active[0], save_embedding_layers=False)
    model.peft_config[active[0]].save_pretrained(str(directory))
    _save_safetensors(state, directory / "adapter_model.safetensors")


def _reject_rescaled_lora(model: Any, adapter_name: str) -> None:
    """Raises if a layer's scaling was changed at run time, which the saved config would not show."""
    from peft.tuners.lora import LoraLayer

    rank_exponent = 0.5 if model.peft_config[adapter_name].use_rslora else 1
    for name, layer in model.named_modules():
        if isinstance(layer, LoraLayer) and adapter_name in layer.scaling:
            expected = layer.lora_alpha[adapter_name] / layer.r[adapter_name] ** rank_exponent
            if not math.isclose(layer.scaling[adapter_name], expected):
                raise ValueError(
                    f"the LoRA scaling of {name} is {layer.scaling[adapter_name]}, but lora_alpha and r give "
                    f"{expected}; pass the result of merge_and_unload()"
                )


def _unwrap_compiled(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)


def _get_state_without_adapters(model: Any) -> dict[str, Any]:
    """Returns the tensors that the model had before PEFT wrapped its modules, with the names that they had."""
    wrappers = {
        name
        for name, module in model.named_modules(remove_duplicate=False)
        if any(child in _WRAPPED_MODULE_ATTRIBUTES for child, _ in module.named_children())
    }
    state = {}
    for key, tensor in model.state_dict().items():
        parts = key.split(".")
        added = [index for index in range(len(parts)) if ".".join(parts[:index]) in wrappers]
        if all(parts[index] in _WRAPPED_MODULE_ATTRIBUTES for index in added):
            state[".".join(part for index, part in enumerate(parts) if index not in added)] = tensor
    return state


def _save_state(state: Mapping[Any, Any], directory: Path) -> None:
    _reject_meta_tensors(state)
    leaves = [leaf for _, leaf in flatten_tree(state)]
    array_bytes = sum(getattr(leaf, "nbytes", 0) for leaf in leaves if not is_torch_tensor(leaf))
    directory.mkdir()
    if any(map(is_torch_tensor, leaves)) and array_bytes <= _MAX_PICKLED_ARRAY_BYTES:
        import torch

        # This keeps the nesting, from which roles follow, and stores a tied weight once.
        torch.save(dict(state), directory / "model.pt")
    else:
        _save_safetensors(state, directory / "model.safetensors")


def _reject_meta_tensors(state: Mapping[Any, Any]) -> None:
    for name, leaf in flatten_tree(state):
        if is_torch_tensor(leaf) and leaf.is_meta:
            raise ValueError(f"tensor {name!r} is on the meta device and has no values; load the weights first")


def _save_safetensors(state: Mapping[Any, Any], file: Path) -> None:
    """Writes safetensors one tensor at a time; its library would first copy them all."""
    leaves = list(flatten_tree(state))
    tensors = [(name, leaf) for name, leaf in leaves if not isinstance(leaf, str)]
    header: dict[str, Any] = {"__metadata__": {name: leaf for name, leaf in leaves if isinstance(leaf, str)}}
    offset = 0
    for name, leaf in tensors:
        dtype, shape, byte_count = describe_array(leaf)
        if name in header:
            raise ValueError(f"two tensors are named {name!r}")
        if dtype not in NATIVE_LAYOUT_DTYPES - {"complex128"}:
            raise ValueError(f"cannot save {name!r}: unsupported dtype {dtype}")
        header[name] = {
            "dtype": _to_safetensors_dtype(dtype),
            "shape": shape,
            "data_offsets": [offset, offset + byte_count],
        }
        offset += byte_count
    text = json.dumps(header).encode()
    with file.open("wb") as output:
        output.write(len(text).to_bytes(8, "little") + text)
        for _, leaf in tensors:
            output.write(encode(to_array(leaf))[1])


def _to_safetensors_dtype(dtype: str) -> str:
    for name, code in (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
        dtype = dtype.replace(name, code)
    return dtype.removesuffix("fn").replace("e8m0fnu", "e8m0").upper()
