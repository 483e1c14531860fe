"""The runner of an engine whose workers are threads, and what it changes in their interpreter."""

import atexit
import contextlib
import contextvars
import functools
import gc
import io
import warnings
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

import _treadle_engine
from treadle._pickling import Pickled, classes
from treadle_host import imports

from .. import hooks
from ..core.scope import current_scope
from ..isolation import (
    definitions,
    environment,
    generators,
    libraries,
    output,
    process_limits,
    refusals,
    root_logger,
    subprocesses,
    thread_pools,
    warning_filters,
)
from ..sharing import thread_caches
from .runner import Runner

_BUFFERING = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class ThreadRunner(Runner):
    def _load(self, pickled: Pickled, *, has_items: bool = False) -> Any:
        return definitions.load(pickled, has_items=has_items)

    def environment_changes(self) -> dict[bytes, bytes | None]:
        return environment.own_changes()

    def finish(self) -> None:
        """Does what Python would as it exits, as far as that keeps what jobs have written."""
        atexit._run_exitfuncs()
        for each in gc.get_objects():
            if issubclass(type(each), _BUFFERING):
                with contextlib.suppress(Exception):
                    each.flush()


def prepare_threads() -> None:
    hooks.log_output()
    imports.install(_treadle_engine.defer_interrupts)
    for part in (
        definitions,
        environment,
        output,
        process_limits,
        refusals,
        warning_filters,
        subprocesses,
    ):
        part.install()
    _report_gil_warnings()
    _load_functions_without_pausing()
    classes.on_finished = _treadle_engine.share_class
    hooks.install(
        {
            "concurrent.futures.thread": thread_pools.patch,
            "logging": root_logger.patch,
            "tempfile": environment.patch_tempfile,
            "random": generators.patch_random,
            "numpy.random.mtrand": generators.patch_numpy,
            "re": thread_caches.patch_re,
            "_strptime": thread_caches.patch_strptime,
            "urllib.parse": thread_caches.patch_urllib_parse,
            **subprocesses.PATCHES,
            "multiprocessing.process": _patch_process,
            "multiprocessing.forkserver": _patch_forkserver,
            **libraries.PATCHES,
        }
    )


def _patch_process(module: ModuleType) -> None:
    subprocesses.patch_process(module)
    module.current_process()._config["environment"] = environment.Inheritance()


def _patch_forkserver(module: ModuleType) -> None:
    """It serves every job, so it must not start with one's environment."""
    start = module.ForkServer.ensure_running
    module.ForkServer.ensure_running = lambda self: contextvars.Context().run(start, self)
    vars(module)["ensure_running"] = module._forkserver.ensure_running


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
