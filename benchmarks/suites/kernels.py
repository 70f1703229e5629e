"""The kernels on one core, beside OpenBLAS and torch. Needs the benchmarks module built."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyspark
import torch
from harness import ROOT, Bench, Case
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from threadpoolctl import threadpool_limits
from torch.nn.functional import conv2d, unfold

PRODUCTS = {
    **{(n, n, n): 0.85 for n in (512, 1024, 2048, 4096)},
    **dict.fromkeys([(4096, 11008, 64), (64, 4096, 11008), (4096, 4096, 1), (1, 4096, 4096), (4096, 64, 11008)], 0.7),
}
TOP = 8
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
Layer = tuple[int, int, int, int, int]
"""Channels, filters, kernel, stride and the side of the input."""


class Driver:
    """A JVM that runs the calls it is sent; see KernelDriver."""

    def __init__(self) -> None:
        (jar,) = (ROOT / "connector/target").glob("tensorckpt-spark-*.jar")
        path = [ROOT / "benchmarks/target/classes", jar, Path(pyspark.__file__).parent / "jars/*"]
        # A long-running JVM has touched its heap; a new one would pay a page fault for every 4 KB of each result.
        command = ["java", "-Xms2g", "-Xmx2g", "-XX:+AlwaysPreTouch", "--add-modules=jdk.incubator.vector"]
        command += ["-cp", os.pathsep.join(map(str, path)), "io.tensorckpt.benchmarks.KernelDriver"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send_request(self, verb: str, path: Path, calls: list[str]) -> list[list[float]]:
        assert self.process.stdin and self.process.stdout
        print(verb, path, *calls, sep="\t", file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def create_case(
        self, name: str, path: Path, calls: dict[str, Callable[[], Any]], peer: str, target: float, repeat_count: int
    ) -> Case:
        """`calls` maps each driver call to the peer's equivalent. They are repeated so that a round can be timed."""

        def run_peer() -> None:
            for call in list(calls.values()) * repeat_count:
                call()

        def results_match(*_: object) -> bool:
            expected = (
                torch.as_tensor(call()).double().movedim(-2, 0).flatten(1).norm(dim=1) for call in calls.values()
            )
            actual = self.send_request("check", path, list(calls))
            return all(
                np.allclose(ours, peers, rtol=1e-3, atol=1e-3) for ours, peers in zip(actual, expected, strict=True)
            )

        ours = partial(self.send_request, "run", path, list(calls) * repeat_count)
        return Case(name, ours, {peer: run_peer}, target, results_match=results_match)


def format_case_name(name: str, repeat_count: int) -> str:
    return f"{name}, {repeat_count} times" if repeat_count > 1 else name


def download_model(name: str) -> Path:
    return Path(hf_hub_download(name, "model.safetensors"))


def create_random_operands(bench: Bench, name: str, shapes: dict[str, tuple[int, ...]]) -> Path:
    def make(directory: Path) -> None:
        torch.manual_seed(0)
        save_file({key: torch.randn(shape) for key, shape in shapes.items()}, directory / "operands.safetensors")

    return bench.get_or_create_input(name, make) / "operands.safetensors"


def create_matmul_cases(bench: Bench, driver: Driver) -> Iterator[Case]:
    for (m, k, n), target in PRODUCTS.items():
        repeat_count = bench.scale_count(max(1, min(50, 2**33 // (m * k * n))))
        title = format_case_name(f"matmul {m} x {k} x {n}", repeat_count)
        if not bench.is_selected(title) or (bench.quick and min(m, k, n) > 2048):
            continue
        path = create_random_operands(bench, f"matmul-{m}-{k}-{n}", {"a": (m, k), "b": (k, n)})
        # Copies, since NumPy's own memory is quicker to read than a mapped file.
        a, b = (load_file(path)[name].numpy().copy() for name in "ab")
        calls: dict[str, Callable[[], Any]] = {"matmul a b": partial(np.matmul, a, b)}
        yield driver.create_case(title, path, calls, "OpenBLAS", target, repeat_count)


def get_resnet50_layers() -> list[Layer]:
    layers = [(3, 64, 7, 2, 224)]
    channels, side = 64, 56
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            layers += [(channels, width, 1, 1, side), (width, width, 3, stride, side)]
            layers += [(width, 4 * width, 1, 1, side // stride)]
            layers += [(channels, 4 * width, 1, stride, side)] if block == 0 else []
            channels, side = 4 * width, side // stride
    return layers


def create_convolution_cases(bench: Bench, driver: Driver, batch: int) -> Iterator[Case]:
    conv_times, patch_times = bench.scale_count(max(1, 4 // batch)), bench.scale_count(16 // batch)
    conv_title = format_case_name(f"conv, ResNet-50, batch {batch}", conv_times)
    patch_title = format_case_name(f"im2col, ResNet-50's 3x3 and 7x7, batch {batch}", patch_times)
    if not bench.is_selected(conv_title, patch_title):
        return
    shapes: dict[str, tuple[int, ...]] = {}
    for i, (channels, filters, kernel, _, side) in enumerate(get_resnet50_layers()):
        shapes |= {f"x{i}": (batch, channels, side, side), f"w{i}": (filters, channels, kernel, kernel)}
    path = create_random_operands(bench, f"resnet50-{batch}", shapes)
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    convs: dict[str, Callable[[], Any]] = {}
    patches: dict[str, Callable[[], Any]] = {}
    for i, (_, _, kernel, stride, _) in enumerate(get_resnet50_layers()):
        x, pad = tensors[f"x{i}"], kernel // 2
        attributes = f"kernel_shape={kernel},{kernel} strides={stride},{stride} pads={pad},{pad},{pad},{pad}"
        convs[f"conv x{i} w{i} {attributes}"] = partial(conv2d, x, tensors[f"w{i}"], None, stride, pad)
        if kernel > 1:
            patches[f"im2col x{i} {attributes}"] = partial(unfold, x, kernel, 1, pad, stride)
    yield driver.create_case(conv_title, path, convs, "torch", 0.7, conv_times)
    yield driver.create_case(patch_title, path, patches, "torch", 2, patch_times)


def is_accurate(actual: Any, exact: list[float]) -> bool:
    return bool(np.abs(np.asarray(actual) - exact).max() <= 1e-4 * exact[0])


def run_svd_lowrank(matrix: torch.Tensor, q: int, niter: int) -> torch.Tensor:
    torch.manual_seed(0)
    return torch.svd_lowrank(matrix, min(q, *matrix.shape), niter)[1][:TOP]


def calibrate(matrices: dict[str, torch.Tensor], directory: Path) -> None:
    """The exact values, and for several widths the iterations that svd_lowrank needs to be as accurate as we are."""
    exact = {}
    for name, matrix in matrices.items():
        wide = (matrix if len(matrix) <= matrix.shape[1] else matrix.T).double()
        exact[name] = torch.linalg.eigvalsh(wide @ wide.T).flip(0)[:TOP].sqrt().tolist()
    settings = []
    for q in (16, 32, 64):
        niter = 0
        for name, matrix in sorted(matrices.items(), key=lambda item: item[1].numel()):
            while not is_accurate(run_svd_lowrank(matrix, q, niter), exact[name]):
                niter += 1
        settings.append((q, niter))
    (directory / "calibration.json").write_text(json.dumps({"exact": exact, "settings": settings}))


def create_svd_cases(bench: Bench, driver: Driver) -> Iterator[Case]:
    title = f"top {TOP} singular values, every matrix of MiniLM"
    if not bench.is_selected(title):
        return
    path = download_model(MINILM)
    matrices = {
        name: tensor for name, tensor in load_file(path).items() if tensor.dim() == 2 and tensor.is_floating_point()
    }
    directory = bench.get_or_create_input("minilm-singular-values", partial(calibrate, matrices))
    calibration = json.loads((directory / "calibration.json").read_text())

    def run_peer(q: int, niter: int) -> list[torch.Tensor]:
        return [run_svd_lowrank(matrix, q, niter) for matrix in matrices.values()]

    def results_match(*results: Any) -> bool:
        exact = [calibration["exact"][name] for name in matrices]
        return all(all(map(is_accurate, result, exact)) for result in results)

    yield Case(
        title,
        partial(driver.send_request, "check", path, [f"singular_values {name} {TOP}" for name in matrices]),
        {f"svd_lowrank(q={q}, niter={niter})": partial(run_peer, q, niter) for q, niter in calibration["settings"]},
        2,
        results_match=results_match,
    )


def generate_cases(bench: Bench) -> Iterator[Case]:
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        if name in os.environ:
            raise SystemExit(f"unset {name}: it keeps OpenBLAS from choosing its best kernels")
    driver, threads = Driver(), torch.get_num_threads()
    torch.set_num_threads(1)
    with driver.process, threadpool_limits(1):
        yield from create_matmul_cases(bench, driver)
        yield from create_convolution_cases(bench, driver, 1)
        yield from create_convolution_cases(bench, driver, 8)
        yield from create_svd_cases(bench, driver)
    torch.set_num_threads(threads)
