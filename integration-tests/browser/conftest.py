"""Fixtures that write reports with the command, and open them in a headless Chromium."""

import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import Browser, Page, sync_playwright
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
# Playwright's defaults already disable background networking, component updates and the first-run page.
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    executable = os.environ.get("TENSORCKPT_CHROMIUM")
    if not executable:
        pytest.fail("Set TENSORCKPT_CHROMIUM to the path of a Chromium executable, or run bin/test")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Holds `damaged`, `other` and `truncated`, and in `runs` two runs, of which `a` turns NaN at step 500."""
    directory = tmp_path_factory.mktemp("models")
    random = np.random.default_rng(0)

    def save(path: str, tensors: dict[str, np.ndarray]) -> Path:
        file = directory / path / "model.safetensors"
        file.parent.mkdir(parents=True)
        save_file({name: values.astype(np.float32) for name, values in tensors.items()}, file)
        return file

    names = [f"layers.{layer}.experts.{expert}.w" for layer in range(2) for expert in range(3)]
    tensors = {name: random.normal(size=(8, 8)) for name in names}
    save("other", tensors)
    truncated = save("truncated", tensors)
    truncated.write_bytes(truncated.read_bytes()[:-4])
    tensors = {name: random.normal(size=(8, 8)) for name in [*names, "<img src=x onerror=alert(1)>&amp;"]}
    tensors["layers.1.experts.1.w"][0, 0] = np.inf
    tensors["layers.1.experts.2.w"][:] = np.nan
    save("damaged", tensors)

    for run, steps in {"a": [100, 200, 300, 400, 500], "b": [100, 200, 300]}.items():
        weight = random.normal(size=(8, 8))
        for step in steps:
            weight += random.normal(scale=0.01, size=(8, 8)) if step < 500 else np.nan
            save(f"runs/{run}/checkpoint-{step}", {"layers.0.w": weight})
    return directory


@pytest.fixture(scope="session")
def write_report(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """Runs the command once for each list of arguments, and returns the path of its page."""
    files: dict[tuple[str | Path, ...], Path] = {}
    environment = os.environ | {"TENSORCKPT_CDS": "off", "TENSORCKPT_JAVA_OPTS": "-XX:TieredStopAtLevel=1"}

    def write(*arguments: str | Path) -> Path:
        if arguments not in files:
            file = tmp_path_factory.mktemp("page") / "report.html"
            command = [ROOT / "bin/tensorckpt", *arguments, "--html", file]
            result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
            assert file.exists(), result.stderr
            files[arguments] = file
        return files[arguments]

    return write


@pytest.fixture
def open_report(browser: Browser, write_report: Callable[..., Path]) -> Iterator[Callable[..., Page]]:
    """Opens a command's page. The test fails on a script error, a dialog, or a request for another resource."""
    page = browser.new_page()
    problems: list[str] = []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
    page.on("dialog", lambda dialog: problems.append(f"dialog: {dialog.message}"))
    page.on("request", lambda request: None if request.is_navigation_request() else problems.append(request.url))

    def open_page(*arguments: str | Path) -> Page:
        page.goto(write_report(*arguments).as_uri())
        return page

    yield open_page
    page.close()
    assert problems == []
