"""Keeps the calls' functions that hold nothing which could change, if they come again."""

import pickle
import sys
import threading
from types import FunctionType
from typing import Any

from treadle._pickling import Pickled, namespaces
from treadle._pickling.guards import Guard, guards_for, still_hold

_KEPT_FUNCTIONS = 64
_MAX_BYTES = 64 << 10
_MISSING = object()


class _Worker(threading.local):
    def __init__(self) -> None:
        # By their pickles. None stands for one that must be loaded each time.
        self.functions: dict[bytes, tuple[Any, list[Guard]] | None] = {}
        self.seen_once: set[int] = set()


_WORKER = _Worker()


def load(pickled: Pickled) -> Any:
    """Comes after the call's arguments, whose functions must share their globals with this."""
    functions, key = _WORKER.functions, pickled.data
    if len(key) > _MAX_BYTES or pickled.buffers or namespaces.has_any():
        return pickled.load()
    known = functions.get(key)
    if known is not None and still_hold(known[1], _MISSING):
        return known[0]
    function = pickled.load()
    if key in functions:
        functions[key] = None
        return function
    if hash(key) not in (seen := _WORKER.seen_once):
        if len(seen) == _KEPT_FUNCTIONS:
            seen.clear()
        seen.add(hash(key))
        return function
    if len(functions) == _KEPT_FUNCTIONS:
        functions.clear()
    guards = guards_for(function, _MISSING) or _guards_of_name(function, key)
    functions[key] = (function, guards) if guards else None
    return function


def _guards_of_name(function: Any, data: bytes) -> list[Guard] | None:
    """For a module's function, if the pickle only names it. It may be replaced there."""
    if type(function) is not FunctionType:
        return None
    module, name = sys.modules.get(function.__module__), function.__qualname__
    if (
        getattr(module, "__dict__", {}).get(name) is not function
        or pickle.dumps(function, 5) != data
    ):
        return None
    return [(sys.modules, function.__module__, module), (vars(module), name, function)]
