"""Times `audit --spectrum` beside SciPy on random matrices, or beside WeightWatcher on a model.

pip install scipy transformers weightwatcher
python benchmarks/spectra.py [MODEL_DIRECTORY]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import scipy.linalg
import torch
from safetensors.torch import save_file

COMMAND = Path(__file__).resolve().parents[1] / "bin/tensorckpt"
T = TypeVar("T")


def time_call(name: str, function: Callable[[], T]) -> T:
    start = time.perf_counter()
    result = function()
    print(f"{name}: {time.perf_counter() - start:.2f} s", flush=True)
    return result


def audit_spectra(path: object) -> list[dict[str, object]]:
    result = subprocess.run([COMMAND, "audit", "--spectrum", "--json", str(path)], capture_output=True, check=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def compare_with_scipy() -> None:
    tensors = {f"w{index}": torch.randn(2048, 2048 if index % 2 else 5632).bfloat16() for index in range(12)}
    matrices = [tensor.float().numpy() for tensor in tensors.values()]
    with tempfile.TemporaryDirectory() as directory:
        save_file(tensors, Path(directory) / "model.safetensors")
        time_call("tensorckpt", lambda: audit_spectra(directory))
    time_call("eigvalsh", lambda: [scipy.linalg.eigvalsh(matrix @ matrix.T) for matrix in matrices])
    time_call("svdvals", lambda: [scipy.linalg.svdvals(matrix) for matrix in matrices])


def compare_with_weightwatcher(directory: str) -> None:
    """WeightWatcher's time excludes loading the model. Also compares alpha."""
    import weightwatcher  # noqa: PLC0415 (the other comparison does not need these)
    from transformers import AutoModelForCausalLM  # noqa: PLC0415

    alphas = {row["name"]: row["alpha"] for row in time_call("tensorckpt", lambda: audit_spectra(directory))}
    model = AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    details = time_call("weightwatcher", weightwatcher.WeightWatcher(model=model).analyze)
    ratios = [
        alphas[name] / alpha
        for module, alpha in zip(details.longname, details.alpha, strict=True)
        if (name := f"{module}.weight") in alphas
    ]
    print(f"alpha is within 2% for {sum(abs(ratio - 1) <= 0.02 for ratio in ratios)} of {len(ratios)} matrices")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        compare_with_weightwatcher(sys.argv[1])
    else:
        compare_with_scipy()
