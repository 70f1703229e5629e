"""stats and diff on safetensors, by dtype and by the size of the tensors."""

from functools import partial
from pathlib import Path

import models
import torch
from harness import Bench
from table import Input, Job, collect_by_name, create_cases, create_stats_and_diff_jobs, run_diff


def create_decoder_pair(name: str, dtype: torch.dtype, layers: int, vocabulary: int = 151936, **sizes: int) -> Input:
    def make(bench: Bench, directory: Path) -> None:
        shapes = models.get_decoder_shapes(bench.scale_count(layers), vocabulary=bench.scale_count(vocabulary), **sizes)
        models.write_pair(directory, shapes, dtype)

    return Input(name, make)


BFLOAT16_PAIR = create_decoder_pair("bfloat16, 2 GB", torch.bfloat16, 16)
FLOAT32_PAIR = create_decoder_pair("float32, 1.7 GB", torch.float32, 4)
OTHER_PAIRS = [
    create_decoder_pair("float16, 1.2 GB", torch.float16, 8),
    FLOAT32_PAIR,
    create_decoder_pair("float64, 1.1 GB", torch.float64, 2, 32000),
    create_decoder_pair("float8, 1 GB", torch.float8_e4m3fn, 16),
    create_decoder_pair("int8, 1 GB", torch.int8, 16),
    create_decoder_pair(
        "bfloat16, 20,000 tensors of 56 KB", torch.bfloat16, 26, 1000, width=448, inner=16384, experts=256
    ),
]


def diff_against(base: Input, bench: Bench, directory: Path) -> dict[str, object]:
    return collect_by_name(bench, directory / "tuned", "l2_diff", view="diff", base=base.get_directory(bench) / "base")


JOBS = [
    *create_stats_and_diff_jobs(BFLOAT16_PAIR, diff_target=4),
    *(job for pair in OTHER_PAIRS for job in create_stats_and_diff_jobs(pair)),
    Job(
        "diff, bfloat16 against float32",
        create_decoder_pair("bfloat16, 0.8 GB", torch.bfloat16, 4),
        partial(diff_against, FLOAT32_PAIR),
        {"our bfloat16 diff": run_diff},
        0.5,
        reads=(),
        results_match=None,
        extra_inputs=(FLOAT32_PAIR,),
    ),
]
generate_cases = partial(create_cases, JOBS)
