"""Runs a random image through a model's convolution, to find the filters that do not respond.

python examples/convolution_probe.py samples/convnet conv1.weight
"""

import sys

import numpy as np
from pyspark.sql import functions as F

import tensorckpt
from tensorckpt.functions import tensor, tensor_conv, tensor_norms


def main(model: str, name: str) -> None:
    filters = tensorckpt.read(model).where(F.col("name") == name)
    [(shape,)] = filters.select("shape").collect()
    image = tensorckpt.from_numpy({"image": np.random.default_rng(0).normal(size=(1, shape[1], 32, 32))})

    response = tensor_conv(tensor(image), tensor(filters), auto_pad="SAME_UPPER")
    [(norms,)] = filters.crossJoin(image).select(tensor_norms(response, axis=1)).collect()
    print("dead filters:", [index for index, norm in enumerate(norms) if norm < 1e-4 * max(norms)])


if __name__ == "__main__":
    main(*sys.argv[1:])
