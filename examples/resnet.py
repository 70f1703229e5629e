"""Classifies a table of images with a ResNet-18 or ResNet-34 in timm's or torchvision's layout, entirely in SQL.

python examples/resnet.py hf://timm/resnet18.a1_in1k images.parquet

The table has the columns `id` and `image`, which holds normalized tensors of shape [1, 3, height, width].
"""

import re
import sys

from pyspark.sql import DataFrame

import tensorckpt


class ResNetQuery:
    """Builds the SQL of a network of basic blocks, with one common table expression for each block."""

    def __init__(self, model: str) -> None:
        self.model = model.replace("\\", "\\\\").replace("'", "\\'")
        self.names = {row.name for row in tensorckpt.read(model).select("name").collect()}

    def load_tensor(self, name: str) -> str:
        return f"tensor_load('{self.model}', '{name}')"

    def convolve(self, x: str, conv: str, norm: str, stride: int, padding: int) -> str:
        attributes = f"map('strides', '{stride},{stride}', 'pads', '{padding},{padding},{padding},{padding}')"
        statistics = (self.load_tensor(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var"))
        convolved = f"tensor_conv({x}, {self.load_tensor(f'{conv}.weight')}, NULL, {attributes})"
        return f"tensor_batch_norm({convolved}, {', '.join(statistics)})"

    def build_block(self, block: str) -> str:
        stride, shortcut = 1, "x"
        if f"{block}.downsample.0.weight" in self.names:
            stride, shortcut = 2, self.convolve("x", f"{block}.downsample.0", f"{block}.downsample.1", 2, 0)
        hidden = f"tensor_activation({self.convolve('x', f'{block}.conv1', f'{block}.bn1', stride, 1)}, 'relu')"
        residual = self.convolve(hidden, f"{block}.conv2", f"{block}.bn2", 1, 1)
        return f"tensor_activation(tensor_add({residual}, {shortcut}), 'relu')"

    def build_sql(self) -> str:
        stem = f"tensor_activation({self.convolve('image', 'conv1', 'bn1', 2, 3)}, 'relu')"
        stages = [f"tensor_pool({stem}, 'max', map('kernel_shape', '3,3', 'strides', '2,2', 'pads', '1,1,1,1'))"]
        blocks = {match[0] for name in self.names if (match := re.match(r"layer\d\.\d(?=\.)", name))}
        stages += map(self.build_block, sorted(blocks))
        tables = ["stage0 AS (SELECT * FROM {images})"]
        tables += [f"stage{i + 1} AS (SELECT id, {stage} AS x FROM stage{i})" for i, stage in enumerate(stages)]
        head = (
            f"tensor_matmul(tensor_reduce(x, 'mean', array(2, 3)), tensor_transpose({self.load_tensor('fc.weight')}))"
        )
        logits = f"tensor_values(tensor_add({head}, {self.load_tensor('fc.bias')}))"
        return f"WITH {', '.join(tables)} SELECT id, {logits} AS logits FROM stage{len(stages)}"


def compute_logits(model: str, images: DataFrame) -> DataFrame:
    """Returns `id` and `logits` for each row of `images`, which has `id` and `image`."""
    return images.sparkSession.sql(ResNetQuery(model).build_sql(), images=images)


def main(model: str, table: str) -> None:
    logits = compute_logits(model, tensorckpt.session().read.parquet(table))
    logits.selectExpr("id", "array_position(logits, array_max(logits)) - 1 AS class_index").show()


if __name__ == "__main__":
    main(*sys.argv[1:])
