"""Selects the JVM for every Java process that the benchmarks start."""

import os
import shlex
import shutil
from pathlib import Path

VECTOR_MODULE = "--add-modules=jdk.incubator.vector"


def configure_jvm(directory: Path, home: Path | None, options: list[str], vectors: bool) -> None:
    """Puts a `java` wrapper on PATH, since Spark's launcher and the command's add the vector module themselves."""
    home = home or Path(os.environ.get("JAVA_HOME") or Path(shutil.which("java") or "").resolve().parents[1])
    argument_filter = (
        "" if vectors else f'for each; do shift; [ "$each" = {VECTOR_MODULE} ] || set -- "$@" "$each"; done\n'
    )
    java = directory / "bin/java"
    java.parent.mkdir()
    java.write_text(
        f'#!/bin/sh\n{argument_filter}exec {shlex.join([str(home.resolve() / "bin/java"), *options])} "$@"\n'
    )
    java.chmod(0o755)
    os.environ.update(JAVA_HOME=str(directory), PATH=f"{java.parent}{os.pathsep}{os.environ['PATH']}")
    # The command's class archive belongs to one JVM.
    os.environ["TENSORCKPT_CDS"] = "off"
