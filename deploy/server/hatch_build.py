"""Builds the server in the checkout around this folder, and puts it in the wheel."""

import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ServerHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if platform.system() != "Linux":
            raise RuntimeError("Treadle's server is for Linux; elsewhere, run its container image")
        checkout = Path(self.root).parent.parent
        # pip isolates a build through these, which would reach the server's own Python too.
        isolating = ("PYTHON", "PIP_CONSTRAINT", "PIP_BUILD_")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(isolating)}
        subprocess.run(["make", "-C", checkout, "server"], env=environment, check=True)
        # One by one, since Hatch would leave out a folder's compiled modules.
        server = checkout / "build/server"
        for file in filter(Path.is_file, sorted(server.rglob("*"))):
            place = "treadle_server/root" / file.relative_to(server)
            build_data["force_include"][str(file)] = str(place)
        build_data["pure_python"] = False
        # It has its own interpreter, so any Python may install it.
        build_data["tag"] = f"py3-none-manylinux_2_34_{platform.machine()}"
