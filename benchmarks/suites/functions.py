"""The SQL functions in Spark jobs.

On a real checkpoint the peers are Python UDFs and MLlib. On large synthetic inputs the peer is a torch script on mapped
files and all cores, without Spark. On small ones, where a script is done before Spark has planned anything, it is that
script in a UDF. The limit is a query that only fetches the cells.
"""

import importlib
import itertools
import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import calls
import gguf
import numpy as np
import pandas as pd
import peers
import torch
from calls import Call, InputSpec, Shape
from harness import ROOT, Bench, Case
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import DoubleType
from safetensors.torch import load_file, save_file

from suites import gguf_blocks
from suites.kernels import download_model

sys.path.append(str(ROOT / "python"))
wrappers = importlib.import_module("tensorckpt.functions")

# The Python UDFs copy each cell several times.
HEAP_GB = 4
BERT = "google-bert/bert-base-uncased"
PROBE_COLUMNS = 64
PROBE_CASE_NAME = f"each matrix of BERT times a {PROBE_COLUMNS}-column probe"
GRAM_CASE_NAME = "Gram matrices of six layers of BERT"
BLAS_PRODUCTS = [(calls.FLOAT32_MATRICES, 256), (InputSpec("float32", (2048, 2048), 8), 2048)]
TAIL_ELEMENTS = 4
"""Only this many elements from the end of each result are collected."""
ARRAY_FUNCTIONS = ("values", "norms", "singular_values")


def collect_by_name(weights: DataFrame, column: Column) -> dict[str, Any]:
    return {name: value for name, value in weights.select("name", column).collect()}


def compute_frobenius_norm(matrix: Column) -> Column:
    return sql.call_function("tensor_norms", sql.call_function("tensor_reshape", matrix, sql.lit([1, -1])), sql.lit(0))[
        0
    ]


def create_probe_case(bench: Bench, weights: DataFrame) -> Case:
    for batch in ("python.udf", "arrow"):
        bench.spark.conf.set(f"spark.sql.execution.{batch}.maxRecordsPerBatch", "1")
    widths = [row[0] for row in weights.selectExpr("shape[1]").distinct().collect()]
    probes = {n: np.random.default_rng(0).standard_normal((n, PROBE_COLUMNS), np.float32) for n in widths}
    rows = [("float32", list(probe.shape), probe.tobytes()) for probe in probes.values()]
    table = bench.spark.createDataFrame(rows, "dtype string, shape array<bigint>, data binary")
    table.selectExpr("struct(*) AS probe").cache().createOrReplaceTempView("probes")
    probed = weights.join(sql.broadcast(bench.spark.table("probes")), sql.expr("shape[1] = probe.shape[0]"))

    def compute_response(data: bytes, width: int) -> float:
        return float(np.linalg.norm(np.frombuffer(data, np.float32).reshape(-1, width) @ probes[width]))

    def compute_responses(data: pd.Series, width: pd.Series) -> pd.Series:
        return pd.Series(map(compute_response, data, width))

    udfs = {"UDF": sql.udf(compute_response, "double"), "pandas UDF": sql.pandas_udf(compute_responses, "double")}
    return Case(
        PROBE_CASE_NAME,
        partial(
            collect_by_name,
            probed,
            compute_frobenius_norm(sql.expr("tensor_matmul(struct(dtype, shape, data), probe)")),
        ),
        {name: partial(collect_by_name, weights, udf("data", sql.expr("shape[1]"))) for name, udf in udfs.items()},
        2,
        results_match=peers.norms_match,
    )


def create_gram_case(bench: Bench, weights: DataFrame) -> Case:
    (jar,) = (ROOT / "benchmarks/target").glob("tensorckpt-benchmarks-*.jar")
    bench.spark.sql(f"ADD JAR '{jar}'")
    bench.spark.udf.registerJavaFunction("mllib_gram", "io.tensorckpt.benchmarks.MllibGram", DoubleType())
    w = "struct(dtype, shape, data)"
    tall, wide = f"tensor_matmul(tensor_transpose({w}), {w})", f"tensor_matmul({w}, tensor_transpose({w}))"
    layers = weights.where(r"name RLIKE 'layer\\.[0-5]\\.'")
    return Case(
        GRAM_CASE_NAME,
        partial(collect_by_name, layers, compute_frobenius_norm(sql.expr(f"if(shape[0] >= shape[1], {tall}, {wide})"))),
        {"MLlib": partial(collect_by_name, layers, sql.expr("mllib_gram(data, shape[0], shape[1])"))},
        2,
        results_match=peers.norms_match,
    )


def create_blas_case(bench: Bench, name: str, stored: InputSpec, columns: int) -> Case:
    """The peer is a NumPy script on mapped files, whose BLAS has every core."""
    call = Call("matmul", "", stored, calls.matmul_reference, (stored.shape[1], columns))
    directory, other = (
        get_input_directory(bench, call.stored, False),
        generate_gaussian((stored.shape[1], columns)).numpy(),
    )

    def run_numpy() -> dict[str, torch.Tensor]:
        tensors = load_file(directory / "model.safetensors")
        return {key: torch.tensor((t.numpy() @ other).ravel()[-2 * TAIL_ELEMENTS :]) for key, t in tensors.items()}

    return replace(create_call_case(bench, name, call, "SQL", False), peers={"NumPy": run_numpy}, target=0.8)


def write_input(stored: InputSpec, directory: Path) -> None:
    shapes = {f"t{index}": stored.shape for index in range(stored.count)}
    if stored.dtype == "q4_k":
        gguf_blocks.write_gguf(directory, shapes, gguf.GGMLQuantizationType.Q4_K)
    else:
        values = generate_gaussian(stored.shape).to(getattr(torch, stored.dtype))
        tensors = {name: values.roll(index) for index, name in enumerate(shapes)}
        save_file(tensors, directory / "model.safetensors")


def generate_gaussian(shape: Shape) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def to_sql_literal(value: float | str | Shape | dict[str, str] | None) -> str:
    if isinstance(value, dict):
        return f"map({', '.join(map(repr, itertools.chain(*value.items())))})"
    return "NULL" if value is None else f"array{value}" if isinstance(value, tuple) else repr(value)


def to_sql_arguments(call: Call) -> list[str]:
    """Returns the arguments of `call` as SQL expressions."""
    t = "struct(dtype, shape, data)"
    tensors = [f"tensor_values({t})" if call.function == "of" else t, *(["other"] if call.other else [])]
    bias = [None] if call.function == "conv" else []
    return [*tensors, *map(to_sql_literal, [*bias, *call.arguments, *([call.attributes] if call.attributes else [])])]


def select_tail(call: Call, result: str) -> str:
    return (
        f"slice({result}, -{TAIL_ELEMENTS}, {TAIL_ELEMENTS})"
        if call.function in ARRAY_FUNCTIONS
        else f"substr({result}.data, -{8 * TAIL_ELEMENTS})"
    )


def call_through_sql(call: Call, rows: DataFrame) -> DataFrame:
    result = f"tensor_{call.function}({', '.join(to_sql_arguments(call))})"
    return rows.sparkSession.sql(f"SELECT name, {select_tail(call, result)} FROM {{rows}}", rows=rows)


def call_through_data_frame(call: Call, rows: DataFrame) -> DataFrame:
    result = sql.call_function(f"tensor_{call.function}", *map(sql.expr, to_sql_arguments(call)))
    return rows.select("name", result.alias("result")).selectExpr("name", select_tail(call, "result"))


def call_through_wrapper(call: Call, rows: DataFrame) -> DataFrame:
    t = wrappers.tensor_values(wrappers.tensor()) if call.function == "of" else wrappers.tensor()
    wrapper = getattr(wrappers, f"tensor_{call.function}")
    result = wrapper(t, *(["other"] if call.other else []), *call.arguments, **call.attributes)
    return rows.select("name", result.alias("result")).selectExpr("name", select_tail(call, "result"))


INTERFACES = {"SQL": call_through_sql, "DataFrame": call_through_data_frame, "Python wrapper": call_through_wrapper}


def create_torch_function(call: Call) -> Callable[[torch.Tensor], torch.Tensor]:
    script, others = call.script, [generate_gaussian(call.other)] if call.other else []

    def run(t: torch.Tensor) -> torch.Tensor:
        result = script(t, *others).contiguous().flatten()
        return result[-8 * TAIL_ELEMENTS // result.itemsize :].clone()

    return run


def run_torch_script(call: Call, directory: Path) -> dict[str, torch.Tensor]:
    run = create_torch_function(call)
    if call.stored.dtype == "q4_k":
        blocks = gguf.GGUFReader(directory / "model.gguf").tensors
        results = peers.map_parallel(lambda t: run(torch.from_numpy(gguf.dequantize(t.data, t.tensor_type))), blocks)
        return dict(zip((t.name for t in blocks), results, strict=True))
    tensors = load_file(directory / "model.safetensors")
    return dict(zip(tensors, peers.map_parallel(run, tensors.values()), strict=True))


def run_torch_udf(bench: Bench, call: Call, directory: Path) -> dict[str, torch.Tensor]:
    run, dimensions = create_torch_function(call), call.stored.shape

    def apply_to_bytes(data: bytes) -> bytes:
        return pickle.dumps(run(torch.frombuffer(bytearray(data), dtype=torch.float32).view(dimensions)))

    actual = collect_by_name(bench.load(directory), sql.udf(apply_to_bytes, "binary", useArrow=False)("data"))
    return {name: pickle.loads(result) for name, result in actual.items()}


def tails_match(ours: Any, baseline: Any) -> bool:
    def is_close(actual: bytes | list[float], expected: torch.Tensor) -> bool:
        values = (
            torch.tensor(actual)
            if isinstance(actual, list)
            else torch.frombuffer(bytearray(actual), dtype=expected.dtype)
        )
        return bool((values.double() - expected.double()).abs().max() <= 2e-3 * expected.abs().max())

    return ours.keys() == baseline.keys() and all(is_close(ours[name], baseline[name]) for name in ours)


def get_input_directory(bench: Bench, stored: InputSpec, small: bool) -> Path:
    scaled = stored if small else replace(stored, count=bench.scale_count(stored.count))
    return bench.get_or_create_input(f"functions-{scaled}", partial(write_input, scaled))


def create_call_case(bench: Bench, name: str, call: Call, interface: str, small: bool) -> Case:
    directory = get_input_directory(bench, call.stored, small)
    other = None
    if call.other:
        file = get_input_directory(bench, InputSpec("float32", call.other, 1), True)
        other = bench.load(file).select(wrappers.tensor().alias("other"))

    def ours() -> dict[str, Any]:
        rows = bench.load(directory).crossJoin(sql.broadcast(other)) if other else bench.load(directory)
        return {name: value for name, value in INTERFACES[interface](call, rows).collect()}

    return Case(
        name,
        ours,
        {"UDF": partial(run_torch_udf, bench, call, directory)}
        if small
        else {"script": partial(run_torch_script, call, directory)},
        limit=lambda: collect_by_name(bench.load(directory), sql.length("data")),
        results_match=tails_match,
    )


def generate_cases(bench: Bench) -> Iterator[Case]:
    for name, make in ((PROBE_CASE_NAME, create_probe_case), (GRAM_CASE_NAME, create_gram_case)):
        if bench.is_selected(name):
            yield make(bench, bench.load(download_model(BERT)).where("size(shape) = 2"))
    for stored, columns in BLAS_PRODUCTS:
        name = f"tensor_matmul beside OpenBLAS, {stored} times {columns} columns"
        if bench.is_selected(name):
            yield create_blas_case(bench, name, stored, columns)
    # All interfaces give the same plan and differ only in planning time, so the large inputs alternate between them.
    large = zip(calls.LARGE, itertools.cycle(INTERFACES))
    for size, pairs in (("small", itertools.product(calls.SMALL, INTERFACES)), ("large", large)):
        for call, interface in pairs:
            name = ", ".join(filter(None, [f"tensor_{call.function}", call.kind, size, interface]))
            if bench.is_selected(name):
                yield create_call_case(bench, name, call, interface, size == "small")
