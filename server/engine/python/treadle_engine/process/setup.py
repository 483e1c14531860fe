"""Prepares a Python to be a worker process."""

import atexit
import contextlib
import io
import os
import signal
import sys
import threading
from typing import Any

import _treadle_engine
from treadle import _worker_state
from treadle._current import CURRENT
from treadle._pickling import Pickled
from treadle_host import bundles, imports

from .. import hooks
from ..core.resources import JobResources
from ..core.scope import current_scope
from ..isolation import output, root_logger, subprocesses
from ..runners.runner import Runner
from .switcher import Switcher


class _ProcessRunner(Runner):
    def load_worker_copy(self, pickled: Pickled) -> Any:
        if (scope := current_scope()) and (resources := scope._resources()):
            resources.member = os.urandom(8).hex()
        return super().load_worker_copy(pickled)


class _PoolRunner(_ProcessRunner):
    def _activate(self, folder: str) -> None:
        bundles.activate(folder)


class _SharedProcessRunner(_ProcessRunner):
    def __init__(self, config: _treadle_engine.Config, switcher: Switcher) -> None:
        super().__init__(config)
        self._switcher = switcher

    def environment_changes(self) -> dict[bytes, bytes | None]:
        return self._switcher.environment_changes()


def prepare_process(config: _treadle_engine.Config) -> Runner:
    atexit.register(_treadle_engine.finalize)  # The first to be registered runs last.
    # It ends a system call, and Python raises a waiting interrupt as it runs the handler.
    signal.signal(_treadle_engine.INTERRUPT_SIGNAL, lambda *_: None)
    imports.install(_treadle_engine.defer_interrupts)
    if not getattr(sys.flags, "thread_inherit_context", False):
        _pass_jobs_to_threads()
    if config.is_pool_worker:
        # As in any pool, what a task changes or leaves in the process is there for the next.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        hooks.install({})
        return _PoolRunner(config)
    hooks.log_output()
    output.install()
    switcher = Switcher()
    subprocesses.install()
    JobResources.spares_processes = True  # A library may keep a helper for its later calls.
    hooks.install({**switcher.patches(), **subprocesses.PATCHES, "logging": root_logger.patch})
    _worker_state.on_enter = switcher.switch_to
    return _SharedProcessRunner(config, switcher)


def _pass_jobs_to_threads() -> None:
    """Their other context variables start empty, as anywhere in this Python."""
    start = threading.Thread.start

    def start_in_job(thread: threading.Thread) -> None:
        job, state, run = CURRENT.get(), _worker_state.STATE.get(), thread.run

        def run_in_job() -> None:
            with contextlib.suppress(KeyError):
                del vars(thread)["run"]
            CURRENT.set(job)
            _worker_state.STATE.set(state)
            run()

        if thread.ident is None:
            vars(thread)["run"] = run_in_job
        start(thread)

    hooks.replace(threading.Thread, "start", start_in_job)
