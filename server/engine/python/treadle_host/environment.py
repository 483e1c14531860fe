"""Describes this Python to the daemon, and through it to clients."""

import binascii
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
    packages, modules = _installed()
    return json.dumps(
        {
            "python_version": PYTHON_VERSION,
            "machine": os.uname().machine,
            "extension_suffixes": [each for each in EXTENSION_SUFFIXES if each != unusable],
            "functions": sorted(functions),
            "packages": packages,
            "modules": sorted(modules),
            "executable": _as_bytes(sys.executable),
            "path": [_as_bytes(each) for each in sys.path],
        }
    )


def _as_bytes(path: str) -> str:
    return binascii.b2a_base64(os.fsencode(path), newline=False).decode()


def _installed() -> tuple[dict[str, str], set[str]]:
    """The packages' versions, and the top-level modules. They come from the names of files, since
    importlib.metadata would double an engine's start."""
    packages: dict[str, str] = {}
    modules = set(sys.builtin_module_names)
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in filter(str.isascii, os.listdir(folder)):
                stem, ending = os.path.splitext(entry)
                if ending in (".dist-info", ".egg-info") and "-" in stem:
                    name, version, *_ = stem.split("-")
                    packages.setdefault(name, version)
                elif ending in ("", ".py", ".so"):
                    modules.add(entry.partition(".")[0])
    return packages, modules
