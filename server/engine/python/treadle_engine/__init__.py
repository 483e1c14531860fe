"""The engine's Python half. Its C++ calls the names that are listed here."""

import sys
from sys import _is_gil_enabled as is_gil_enabled

from treadle._pickling import dump, load

from .belongings import Belongings
from .failures import Interrupted, describe, dump_or_none
from .pairs import NAN_KEY, as_pair, iterate_pairs, note_key, unusable_key
from .scope import context_for
from .text_file import TextFile

__all__ = [
    "NAN_KEY",
    "Belongings",
    "Interrupted",
    "TextFile",
    "as_pair",
    "context_for",
    "describe",
    "dump",
    "dump_or_none",
    "is_gil_enabled",
    "iterate_pairs",
    "load",
    "main",
    "note_key",
    "unusable_key",
]


def main() -> None:
    """Serves the daemon that started this process, as server/wire/launch.h describes."""
    from . import _native, hooks

    daemon_pid, workers, blobs, scratch = sys.argv[1:]
    del sys.argv[1:]
    hooks.install()
    _native.serve(int(daemon_pid), int(workers), blobs, scratch)
