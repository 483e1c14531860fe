"""Describes this Python to the daemon, and through it to clients."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES

from treadle._pickling import PYTHON_VERSION


def describe(functions: Iterable[str] = ()) -> str:
    """A treadle.v1.Environment, in JSON."""
    # A free-threaded build lists the stable ABI, but cannot load it.
    unusable = ".abi3.so" if "t" in sys.abiflags else None
    return json.dumps(
        {
            "python_version": PYTHON_VERSION,
            "machine": os.uname().machine,
            "extension_suffixes": [each for each in EXTENSION_SUFFIXES if each != unusable],
            "functions": sorted(functions),
            "packages": _packages(),
        }
    )


def _packages() -> dict[str, str]:
    """From the names of their folders: importlib.metadata would double an engine's start."""
    packages: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder):
                stem, ending = os.path.splitext(entry)
                if ending in (".dist-info", ".egg-info") and "-" in stem and stem.isascii():
                    name, version, *_ = stem.split("-")
                    packages.setdefault(name, version)
    return packages
