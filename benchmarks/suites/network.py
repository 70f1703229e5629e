"""One stored weight, or a whole network, applied to every row of a Parquet table.

The peer is what a Spark user would write instead: an Arrow UDF that passes each batch to torch, on one thread per task.
"""

import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from harness import CORES, ROOT, Bench, Case
from pyspark.sql import DataFrame
from safetensors.torch import load_file
from torch.nn import functional

from suites.kernels import create_random_operands

sys.path += [str(ROOT / "python"), str(ROOT / "examples")]
HEAP_GB = 3
RESNET = "hf://timm/resnet18.a1_in1k"
RESNET_CASE_NAME = "ResNet-18 on 224x224 images"
Shape = tuple[int, ...]
Weights = dict[str, torch.Tensor]
Forward = Callable[[torch.Tensor, Weights], torch.Tensor]
# The row count, the shape of a row's input, and the shape of the weight
LAYERS: dict[str, tuple[int, Shape, Shape]] = {
    "tensor_matmul, 1 vector a row": (16_000, (1, 1024), (1024, 640)),
    "tensor_matmul, 96 vectors a row": (300, (96, 768), (768, 3072)),
    "tensor_conv 3x3, wide": (300, (1, 48, 80, 80), (48, 48, 3, 3)),
    "tensor_conv 3x3, deep": (600, (1, 384, 12, 12), (384, 384, 3, 3)),
}


def read_inputs(bench: Bench, row_count: int, shape: Shape) -> DataFrame:
    def write_parts(directory: Path) -> None:
        generator = np.random.default_rng(0)
        for part, ids in enumerate(np.array_split(np.arange(row_count), CORES)):
            cells = (generator.standard_normal(shape, np.float32).tobytes() for _ in ids)
            images = [{"dtype": "float32", "shape": shape, "data": cell} for cell in cells]
            table = pa.table({"id": ids, "image": images})
            pq.write_table(table, directory / f"{part}.parquet", 32, use_dictionary=False, compression="none")

    bench.spark.conf.set("spark.sql.parquet.columnarReaderBatchSize", "32")
    bench.spark.conf.set("spark.sql.execution.arrow.maxBytesPerBatch", str(8 << 20))
    name = f"inputs-{row_count}-{'x'.join(map(str, shape))}"
    return bench.spark.read.parquet(str(bench.get_or_create_input(name, write_parts)))


def run_arrow_udf(inputs: DataFrame, shape: Shape, model: Path, forward: Forward) -> np.ndarray:
    """Returns a row of `forward`'s result for each input, in the table's order."""

    def transform_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        torch.set_num_threads(1)
        weights = load_file(model)
        for batch in batches:
            values = np.frombuffer(batch["data"].buffers()[2], np.float32, len(batch) * int(np.prod(shape)))
            results = forward(torch.tensor(values).view(-1, *shape), weights).double().numpy()
            yield pa.record_batch({"result": list(results)})

    return collect_matrix(inputs.select("image.data").mapInArrow(transform_batches, "result array<double>"))


def collect_matrix(rows: DataFrame) -> np.ndarray:
    return np.array(rows.toArrow().column(0).to_pylist())


def results_match(ours: object, peer: object) -> bool:
    return bool(np.allclose(np.asarray(ours), np.asarray(peer), rtol=1e-5, atol=1e-3))


def compute_output_norms(x: torch.Tensor, weights: Weights) -> torch.Tensor:
    w = weights["w"]
    output = x @ w if w.ndim == 2 else functional.conv2d(x[:, 0], w, padding=1)
    return output.flatten(1).norm(dim=1, keepdim=True)


def compute_resnet_logits(images: torch.Tensor, weights: Weights) -> torch.Tensor:
    def convolve(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        filters = weights[f"{conv}.weight"]
        mean, variance, scale, bias = (
            weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(
            functional.conv2d(x, filters, None, stride, filters.shape[-1] // 2), mean, variance, scale, bias
        )

    x = functional.max_pool2d(convolve(images[:, 0], "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        hidden = convolve(x, f"{block}.conv1", f"{block}.bn1", stride).relu_()
        x = (convolve(hidden, f"{block}.conv2", f"{block}.bn2") + shortcut).relu_()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def create_layer_case(bench: Bench, name: str, row_count: int, shape: Shape, weight_shape: Shape) -> Case:
    inputs = read_inputs(bench, bench.scale_count(row_count), shape)
    model = create_random_operands(bench, f"layer-{'x'.join(map(str, weight_shape))}", {"w": weight_shape})
    operands = f"image, tensor_load('{model}', 'w')"
    call = (
        f"tensor_matmul({operands})"
        if len(weight_shape) == 2
        else f"tensor_conv({operands}, NULL, map('pads', '1,1,1,1'))"
    )
    return Case(
        name,
        lambda: collect_matrix(inputs.selectExpr(f"tensor_norms(tensor_reshape({call}, array(1, -1)), 0)")),
        {"Arrow UDF": partial(run_arrow_udf, inputs, shape, model, compute_output_norms)},
        0.9,
        results_match=results_match,
    )


def create_resnet_case(bench: Bench) -> Case:
    shape = (1, 3, 224, 224)
    images = read_inputs(bench, bench.scale_count(128), shape)
    writer = bench.load(RESNET).write.format("tensorckpt").mode("overwrite")
    model = bench.get_or_create_input("resnet18", lambda directory: writer.save(str(directory)))
    compute_logits = importlib.import_module("resnet").compute_logits
    return Case(
        RESNET_CASE_NAME,
        lambda: collect_matrix(compute_logits(str(model), images).select("logits")),
        {"Arrow UDF": partial(run_arrow_udf, images, shape, model / "model.safetensors", compute_resnet_logits)},
        results_match=results_match,
    )


def generate_cases(bench: Bench) -> Iterator[Case]:
    for name, layer in LAYERS.items():
        if bench.is_selected(name):
            yield create_layer_case(bench, name, *layer)
    if bench.is_selected(RESNET_CASE_NAME):
        yield create_resnet_case(bench)
