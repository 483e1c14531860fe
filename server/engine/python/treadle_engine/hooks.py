"""Adapts the standard library to an interpreter that many jobs share."""

import contextvars
import functools
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

import _treadle_engine
from treadle._current import CURRENT
from treadle._pickling import classes
from treadle_host.streams import JobText

from . import isolation
from .core.resources import JobResources
from .core.scope import current_scope
from .isolation import definitions, environment, generators, libraries, thread_pools
from .sharing import thread_caches

type Note = Callable[[JobResources, Any, Any], object]


def install() -> None:
    sys.stdout, sys.stderr = JobText(1, "<stdout>", _log), JobText(2, "<stderr>", _log)
    isolation.install()
    _make_sleep_interruptible()
    _report_gil_warnings()
    _load_functions_without_pausing()
    classes.on_finished = _treadle_engine.share_class

    for name in ("fork", "posix_spawn", "posix_spawnp"):
        _after(os, name, lambda job, _, pid: job.adopt(pid))
    _after(os, "forkpty", lambda job, _, result: job.adopt(result[0]))
    os.system = functools.wraps(os.system, assigned=("__name__", "__qualname__"))(_system)
    os.system.__module__ = "os"
    _after(threading.Thread, "start", _note_thread)
    sys.meta_path.insert(0, _PatchOnImport())
    os.register_at_fork(after_in_child=_leave_job)


def _log(text: bytes) -> bool:
    scope = current_scope()
    return scope is not None and scope._write(text)


def _after(owner: object, name: str, note: Note) -> None:
    """Has `note` see the arguments and the result of each call that a job makes."""
    original = getattr(owner, name)

    @functools.wraps(original, assigned=("__name__", "__qualname__", "__doc__"))
    def noting(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if (scope := current_scope()) and (resources := scope._resources()):
            note(resources, args, result)
        return result

    # So that it pickles by the name under which it is found.
    noting.__module__ = owner.__name__ if isinstance(owner, ModuleType) else original.__module__
    setattr(owner, name, noting)


def _note_thread(job: JobResources, args: Any, _: object) -> None:
    job.threads.add(args[0])
    if scope := current_scope():
        scope._note_thread()


def _system(command: Any) -> int:
    """os.system, but with a child that the job knows of while it runs."""
    return os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", command], os.environ), 0)[1]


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


def _report_gil_warnings() -> None:
    """Python's warning is the only place that names the module which turned the GIL on."""
    original = warnings.showwarning

    def showwarning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        original(message, *args, **kwargs)
        text = str(message)
        if text.startswith("The global interpreter lock") and (scope := current_scope()):
            scope._report_gil(text.partition(" To override")[0])

    warnings.showwarning = showwarning


def _load_functions_without_pausing() -> None:
    """cloudpickle assigns a function's names and defaults; for each, Python stops every thread."""
    original = cloudpickle.cloudpickle._function_setstate

    @functools.wraps(original)
    def set_state(function: FunctionType, state: tuple[object, dict[str, object]]) -> None:
        _treadle_engine.init_function(function, state[1])  # Removes those that it has set.
        original(function, state)
        definitions.note_function(function)

    cloudpickle.cloudpickle._function_setstate = set_state


def _patch_subprocess(module: ModuleType) -> None:
    _after(module.Popen, "__init__", lambda job, args, _: job.adopt(args[0].pid))


def _patch_process(module: ModuleType) -> None:
    # Not the fork server or the resource tracker, which serve every job.
    _after(module.BaseProcess, "start", lambda job, args, _: job.adopt(args[0].pid))
    module.current_process()._config["environment"] = environment.Inheritance()


def _patch_forkserver(module: ModuleType) -> None:
    """It serves every job, so it must not start with one's environment."""
    start = module.ForkServer.ensure_running
    module.ForkServer.ensure_running = lambda self: contextvars.Context().run(start, self)
    vars(module)["ensure_running"] = module._forkserver.ensure_running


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

    _PATCHES = (
        ("subprocess", _patch_subprocess),
        ("multiprocessing.process", _patch_process),
        ("multiprocessing.reduction", _patch_reduction),
        ("multiprocessing.forkserver", _patch_forkserver),
        ("concurrent.futures.thread", thread_pools.patch),
        ("tempfile", environment.patch_tempfile),
        ("random", generators.patch_random),
        ("numpy.random.mtrand", generators.patch_numpy),
        ("re", thread_caches.patch_re),
        ("_strptime", thread_caches.patch_strptime),
        ("urllib.parse", thread_caches.patch_urllib_parse),
    )

    def __init__(self) -> None:
        self._patches = dict(self._PATCHES) | libraries.PATCHES
        for name in self._patches.keys() & sys.modules.keys():
            self._patches[name](sys.modules[name])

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
