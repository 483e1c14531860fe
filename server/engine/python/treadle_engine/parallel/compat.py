"""Gives the names of the package `asyncio` their parallel meanings, for the whole process."""

import asyncio
import sys
import threading
from typing import Any

from treadle._errors import TreadleError

from .. import parallel
from ..core.scope import current_scope
from .guards import Monitor

# Handles are only ever made by a loop.
_SWAPS = {
    id(getattr(asyncio, name)): (getattr(asyncio, name), getattr(parallel, name))
    for name in parallel.__all__
    if hasattr(asyncio, name) and not name.endswith("Handle")
}
_LEFT_ALONE = ("asyncio.", "_asyncio", "treadle.", "treadle_engine.")
_lock = threading.Lock()
_installed = False


def install(callers_globals: dict[str, Any]) -> None:
    global _installed
    scope = current_scope()
    if scope is None or not scope._isolated:
        raise TreadleError(
            "compat.install() changes asyncio for every job in the engine, "
            "so its job needs the option isolated=True"
        )
    if asyncio._get_running_loop() is not None:
        parallel.get_running_loop()
    with _lock:
        if not _installed:
            for name, module in sys.modules.copy().items():
                if not name.startswith(_LEFT_ALONE):
                    _swap_names(getattr(module, "__dict__", {}))
            _swap_bases()
        _installed = True
    # A script's functions come with globals of their own, which are no module's.
    _swap_names(callers_globals)


def _swap_names(names: dict[str, Any]) -> None:
    for name, value in list(names.items()):
        if id(value) in _SWAPS:
            names[name] = _SWAPS[id(value)][1]


def _swap_bases() -> None:
    """A library that is already imported may have its own kinds of lock and queue."""
    for standard, ours in _SWAPS.values():
        if isinstance(ours, type) and issubclass(ours, Monitor):
            for kind in standard.__subclasses__():
                if not kind.__module__.startswith(_LEFT_ALONE):
                    kind.__bases__ = tuple(ours if it is standard else it for it in kind.__bases__)
