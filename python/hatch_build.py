"""Builds the jar with Maven and puts it, with its launcher, into the wheel."""

import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class JarHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        subprocess.run(["bash", root / "bin/tensorckpt", "--version"], check=True)
        for file in root / "cli/target/tensorckpt-cli.jar", root / "cli/launch":
            build_data["force_include"][str(file)] = f"tensorckpt/{file.name}"
