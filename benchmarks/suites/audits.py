"""Findings, slices, sketches and relatives, beside plain stats, torch, or the diffs that they replace."""

import math
from functools import partial
from pathlib import Path

import peers
import torch
import weights
from harness import Bench
from safetensors.torch import save_file
from table import Input, Job, create_cases
from weights import LARGE

FAMILIES, MEMBERS = 10, 10
BLOCK = 1 << 18


def count_rows(column: str, bench: Bench, directory: Path, **options: object) -> object:
    """Computes every column, without collecting the rows."""
    rows = bench.load(directory / "base", **options)
    return rows.selectExpr(f"count({column})", "max(hash(*))").collect()[0][0]


def run_plain_stats(bench: Bench, directory: Path) -> object:
    return bench.load(directory / "base", view="stats").drop("oddities").collect()


def reduce_along(axis: int, _: Bench, directory: Path) -> int:
    """Reduces cache-sized blocks, and computes fewer statistics than the view does."""

    def compute_axis_stats(matrix: torch.Tensor) -> int:
        for block in matrix.split(max(1, BLOCK // matrix.shape[1])):
            values, reduced_axis = block.float(), 1 - axis
            (
                values.aminmax(dim=reduced_axis),
                values.sum(reduced_axis),
                values.square().sum(reduced_axis),
                values.count_nonzero(reduced_axis),
            )
        return matrix.shape[axis]

    return sum(
        peers.map_parallel(
            compute_axis_stats, [item for item in peers.load_mapped(directory / "base").values() if item.dim() > 1]
        )
    )


def make_registry(bench: Bench, directory: Path) -> None:
    shapes = weights.get_encoder_shapes(bench.scale_count(4), 4000, 500, 2000)
    for family in range(FAMILIES):
        base = {name: 0.02 * torch.randn(shape) for name, shape in shapes.items()}
        for member in range(MEMBERS):
            tuned = {name: (item + 1e-3 * torch.randn_like(item)).bfloat16() for name, item in base.items()}
            save_file(tuned, directory / f"{family}-{member}.safetensors")


def run_pairwise_diffs(bench: Bench, directory: Path) -> None:
    """Each model against all that follow it, a query for each."""
    models = sorted(directory.iterdir())
    for index, base in enumerate(models[:-1]):
        rows = bench.spark.read.format("tensorckpt").options(view="diff", base=str(base))
        rows.load([str(item) for item in models[index + 1 :]]).groupBy("checkpoint").sum("l2_diff").collect()


JOBS = [
    Job(
        "findings",
        LARGE,
        lambda bench, directory: bench.load(directory / "base", view="findings").collect(),
        {"plain stats": run_plain_stats},
        round(1 / 1.3, 2),
        results_match=None,
    ),
    Job(
        "sketch",
        LARGE,
        lambda bench, directory: bench.load(directory / "base", view="stats", sketch=256).drop("oddities").collect(),
        {"plain stats": run_plain_stats},
        round(1 / 1.5, 2),
        results_match=None,
    ),
    *(
        Job(
            f"axis {axis}",
            LARGE,
            partial(count_rows, "index", view="stats", axis=axis),
            {"torch": partial(reduce_along, axis)},
            results_match=lambda ours, baseline: ours == baseline,
        )
        for axis in (0, 1)
    ),
    Job(
        f"relatives of {FAMILIES * MEMBERS} models",
        Input("registry", make_registry),
        lambda bench, directory: bench.load(directory, view="relatives").collect(),
        {f"{math.comb(FAMILIES * MEMBERS, 2)} diffs": run_pairwise_diffs},
        20,
        (),
        None,
    ),
]
generate_cases = partial(create_cases, JOBS)
