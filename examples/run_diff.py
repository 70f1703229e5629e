"""When did a run diverge, and in which tensors?

python examples/run_diff.py samples/run
"""

import sys

from pyspark.sql import functions as F

import tensorckpt


def main(run: str) -> None:
    steps = tensorckpt.consecutive(run, on_error="row").cache()
    steps.groupBy("step").agg(
        F.max("rel_l2").alias("largest_change"),
        F.max_by("name", "rel_l2").alias("in_tensor"),
        F.sum("nonfinite").alias("nonfinite"),
    ).orderBy("step").show(100, truncate=False)
    print(tensorckpt.report(steps))


if __name__ == "__main__":
    main(*sys.argv[1:])
