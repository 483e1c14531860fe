"""Adapts the standard library to an interpreter that runs many jobs, on threads or in turn."""

import functools
import os
import posix
import sys
import threading
import time
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

import _treadle_engine
from treadle._current import CURRENT
from treadle_host.streams import JobText

from .core.resources import JobResources
from .core.scope import current_scope

Note = Callable[[JobResources, Any, Any], object]
Patches = Mapping[str, Callable[[Any], None]]


def install(patches: Patches) -> None:
    """Each of `patches` is called with the module of that name, once that has been imported."""
    _make_sleep_interruptible()
    after(threading.Thread, "start", _note_thread)
    sys.meta_path.insert(
        0, _PatchOnImport({"multiprocessing.reduction": _patch_reduction, **patches})
    )
    # A function of `os` is pickled under this name.
    for name, function in vars(os).items():
        if isinstance(function, FunctionType) and hasattr(posix, name):
            setattr(posix, name, function)
    os.register_at_fork(after_in_child=_leave_job)


def log_output() -> None:
    sys.stdout, sys.stderr = JobText(1, "<stdout>", _log), JobText(2, "<stderr>", _log)


def _log(text: bytes) -> bool:
    scope = current_scope()
    return scope is not None and scope._write(text)


def replace(owner: object, name: str, function: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    functools.update_wrapper(function, original, assigned=("__name__", "__qualname__", "__doc__"))
    # So that it pickles by the name under which it is found.
    function.__module__ = owner.__name__ if isinstance(owner, ModuleType) else original.__module__
    setattr(owner, name, function)


def after(owner: object, name: str, note: Note) -> None:
    """Has `note` see the arguments and the result of each call that a job makes."""
    original = getattr(owner, name)

    def noting(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if (scope := current_scope()) and (resources := scope._resources()):
            note(resources, args, result)
        return result

    replace(owner, name, noting)


def _note_thread(job: JobResources, args: Any, _: object) -> None:
    job.threads.add(args[0])
    if scope := current_scope():
        scope._note_thread()


def _leave_job() -> None:
    """A forked child has no link to the daemon."""
    CURRENT.set(None)


def _make_sleep_interruptible() -> None:
    original = time.sleep

    @functools.wraps(original)
    def sleep(seconds: float, /) -> None:
        plain = type(seconds) in (int, float) and 0 < seconds < 1e9
        if not (plain and current_scope() and _treadle_engine.sleep(seconds)):
            original(seconds)

    time.sleep = sleep  # type: ignore[assignment]


def _patch_reduction(module: ModuleType) -> None:
    def reducer_override(_pickler: object, obj: object) -> Any:
        """A script's functions and classes came by value, so a child cannot import them."""
        if isinstance(obj, FunctionType | type) and not hasattr(
            sys.modules.get(obj.__module__), obj.__qualname__.partition(".")[0]
        ):
            return cloudpickle.loads, (cloudpickle.dumps(obj),)
        return NotImplemented

    module.ForkingPickler.reducer_override = reducer_override


class _PatchOnImport:
    """Patches modules as jobs import them: importing them here would double an engine's start."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        for name in patches.keys() & sys.modules.keys():
            patches[name](sys.modules[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self._patches else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            self._patches[name](module)

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
