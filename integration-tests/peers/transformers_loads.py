"""Shows that transformers loads what tensorckpt writes, on a real model. It is not part of CI.

    mvn -q -DskipTests -pl connector -am package
    python integration-tests/peers/transformers_loads.py WORK_DIRECTORY

It also leaves the model in Paddle's format in WORK_DIRECTORY/paddle, for paddle_loads.py.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from pyspark.sql import DataFrame, SparkSession
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(work_directory: Path) -> None:
    (jar,) = (Path(__file__).resolve().parents[2] / "connector/target").glob("tensorckpt-spark-*.jar")
    settings = {"spark.jars": str(jar), "spark.driver.memory": "3g", "spark.driver.host": "127.0.0.1"}
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()

    def load_rows(name: str, **options: str) -> DataFrame:
        return spark.read.format("tensorckpt").options(**options).load(str(work_directory / name))

    def save_rows(rows: DataFrame, name: str, **options: str) -> None:
        rows.write.format("tensorckpt").options(copyFrom=str(work_directory / "base"), **options).save(
            str(work_directory / name)
        )

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    base = model.state_dict()
    tuned = {name: tensor * 1.03 for name, tensor in base.items()}
    for name, state in (("base", base), ("tuned", tuned)):
        model.config.save_pretrained(work_directory / name)
        torch.save(state, work_directory / name / "pytorch_model.bin")
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(work_directory / "base")

    save_rows(load_rows("base"), "converted", maxShardBytes="100m")
    prompt = AutoTokenizer.from_pretrained(work_directory / "converted")(
        "The capital of France is", return_tensors="pt"
    )
    converted = AutoModelForCausalLM.from_pretrained(work_directory / "converted")
    assert torch.equal(converted(**prompt).logits, model(**prompt).logits)
    print("converted from .bin: identical logits")

    save_rows(load_rows("base", plus=str(work_directory / "tuned"), cast="bfloat16"), "averaged")
    averaged = AutoModelForCausalLM.from_pretrained(work_directory / "averaged")
    for name, tensor in averaged.state_dict().items():
        assert torch.equal(tensor, ((base[name].float() + tuned[name].float()) / 2).bfloat16()), name
    assert averaged(**prompt).logits.isfinite().all()
    print("averaged: the same weights as torch's average")

    save_rows(load_rows("base"), "paddle", format="paddle")
    np.savez(work_directory / "bits.npz", **{name: tensor.view(torch.uint16).numpy() for name, tensor in base.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
