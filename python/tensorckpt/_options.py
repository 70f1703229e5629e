"""The reader's options as keyword arguments."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

StrPath = str | PathLike[str]
Rules = str | Sequence[str] | Mapping[str, str]


class Module(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...


Model: TypeAlias = StrPath | Mapping[Any, Any] | Module


class ReadOptions(TypedDict, total=False):
    names: Literal["hf"]
    dequantize: bool
    adapter: Model
    adapter_scale: float
    plus: Model | Sequence[Model]
    weights: Sequence[float]
    include: str
    exclude: str
    remap: Rules
    renumber: bool
    transpose: str
    cast: str
    cast_exclude: str
    overflow: Literal["error", "saturate", "allow"]
    on_error: Literal["fail", "row"]
    ignore_corrupt_files: bool
    ignore_missing_files: bool
    partition_columns: str | Sequence[str]
    paths_table: str
    ignore_trailing_bytes: bool
    ignore_config_keys: str | Sequence[str]
    path_glob_filter: str
    modified_after: str | datetime
    modified_before: str | datetime
    time_zone: str
    max_tensors: int
    max_depth: int
    max_expansion: int
    max_header_bytes: int | str
    parallel_discovery_threshold: int
    parallel_planning_threshold: int
    max_partition_bytes: int | str
    chunk_bytes: int | str
    options: Mapping[str, object]


class StatsOptions(ReadOptions, total=False):
    sha256: bool
    sketch: int
    quantiles: Sequence[float]
    histogram: int
    histogram_range: tuple[float, float]
    singular_values: int | Literal["all"]
    spectrum: bool
    quantization_error: str | Sequence[str]
    axis: int


class FindingsOptions(ReadOptions, total=False):
    verify: bool
    public_key: StrPath


class StreamOptions(StatsOptions, FindingsOptions, total=False):
    patience: int
    max_files_per_trigger: int
    max_bytes_per_trigger: int | str


class RelativesOptions(ReadOptions, total=False):
    sketch: int
    sketches: StrPath


class StepOptions(ReadOptions, total=False):
    align: Literal["exact", "names", "auto", "values"]
    rtol: float
    atol: float
    axis: int
    singular_values: int | Literal["all"]
    spectrum: bool


class DiffOptions(StepOptions, total=False):
    pairs_table: str
    base_names: Literal["hf"]
    base_dequantize: bool
    base_adapter: Model
    base_adapter_scale: float
    base_plus: Model | Sequence[Model]
    base_weights: Sequence[float]
    base_include: str
    base_exclude: str
    base_remap: Rules
    base_renumber: bool
    base_transpose: str
    base_cast: str
    base_cast_exclude: str
    base_path_glob_filter: str
    base_modified_after: str | datetime
    base_modified_before: str | datetime


class SummaryOptions(DiffOptions, FindingsOptions, total=False):
    fail_on: Literal["error", "warning", "note"]
    allow_incomplete: bool


_KEYWORDS = sorted(
    StreamOptions.__optional_keys__ | RelativesOptions.__optional_keys__ | SummaryOptions.__optional_keys__
)


def to_spark_options(keywords: Mapping[str, object]) -> dict[str, str]:
    """``on_error`` becomes ``onError``, ``base_remap`` becomes ``base.remap``, and values become strings."""
    result = {}
    for keyword, value in keywords.items():
        if keyword not in _KEYWORDS:
            raise TypeError(f"unknown option {keyword!r}; the options are {', '.join(_KEYWORDS)}")
        if keyword == "options" and isinstance(value, Mapping):
            result.update({name: _format_value(name, item) for name, item in value.items() if item is not None})
        elif value is not None:
            name = re.sub("_(.)", lambda letter: letter[1].upper(), re.sub("^base_", "base.", keyword))
            result[name] = _format_value(name, value)
    return result


def _format_value(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, re.Pattern):
        raise TypeError(f"{name} must be a string in Java's regex syntax, not a compiled pattern")
    if isinstance(value, Mapping):
        return "\n".join(f"{_format_value(name, pattern)} => {replacement}" for pattern, replacement in value.items())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ("\n" if name.endswith(("remap", "plus")) else ",").join(map(str, value))
    return str(value)
