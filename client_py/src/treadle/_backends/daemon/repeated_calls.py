"""Lone calls of one function, one after another, which need not each cost as much as the first."""

import threading
import weakref
from typing import Any, NamedTuple

from treadle._backends.options import JobOptions
from treadle._backends.submission import Submission, plain_pickle
from treadle._bundles.modules import autoreloaded_cell
from treadle._pickling import PLAIN
from treadle._pickling.guards import HASHED_BY_IDENTITY, Guard, guards_for, still_hold

from . import batch_watcher
from .handle import DaemonHandle
from .server import Daemon

_KEPT_FUNCTIONS = 64
_MISSING = object()


class _Known(NamedTuple):
    job: Submission
    guards: list[Guard]
    info: object


class RepeatedCalls:
    """For durable calls with these options. Thread-safe."""

    def __init__(self, daemon: Daemon, options: JobOptions) -> None:
        self._daemon = daemon
        self._options = options
        self._known: dict[object, _Known] = {}
        self._lock = threading.Lock()
        self._watcher: weakref.ref[batch_watcher.BatchWatcher] | None = None

    @staticmethod
    def suits(options: JobOptions) -> bool:
        """The others are pickled for each call, or may have been changed since."""
        is_fixed = all(type(getattr(options, name)) in PLAIN for name in options.names_set())
        return options.durable and is_fixed and not (options.request_id or options.parent_id)

    def submit(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> DaemonHandle | None:
        """None unless the arguments are plain, and the function pickles as it did before."""
        if type(function) not in HASHED_BY_IDENTITY:
            return None
        if (arguments := plain_pickle(args, kwargs)) is None:
            return None
        daemon, known = self._daemon, self._known.get(function)
        if (
            known is None
            or known.info is not daemon.info
            or not still_hold(known.guards, _MISSING)
            or known.job.state != daemon.state.read()
        ):
            known = self._learn(function)
        return known and self._watched(known.job.submit_again(arguments))

    def _learn(self, function: Any) -> _Known | None:
        daemon = self._daemon
        guards = guards_for(function, _MISSING)  # First, so that they miss no change.
        if guards is None or autoreloaded_cell() is not None:
            return None
        watched, job = daemon.bundler.guards(), Submission(daemon, self._options, function)
        job.pack_function(job.spec.call, function)
        job.mark(job.spec.call.arguments)
        job.seal([job.spec])
        known = _Known(job, [*watched, *guards], daemon.info)
        if len(self._known) >= _KEPT_FUNCTIONS:
            self._known.clear()
        is_uploaded = job.spec.call.function.data.HasField("blob")  # That would go with its jobs.
        if not is_uploaded and daemon.bundler.has_found(job.needs.modules - {"__main__"}):
            self._known[function] = known
        return known

    def _watched(self, job_id: str) -> DaemonHandle:
        with self._lock:
            watcher = None if self._watcher is None else self._watcher()
            if watcher is None or not watcher.add(job_id):
                watcher = batch_watcher.BatchWatcher(self._daemon, [job_id])
                self._watcher = weakref.ref(watcher)
        return DaemonHandle(self._daemon, job_id, watcher)
