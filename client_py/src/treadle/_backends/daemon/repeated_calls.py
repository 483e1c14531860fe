"""Lone calls of one function, one after another, which need not each cost as much as the first."""

import threading
import weakref
from typing import Any, NamedTuple

from treadle._api.job import Job
from treadle._backends.options import Options
from treadle._backends.submission import Submission, plain_pickle
from treadle._bundles.modules import autoreloaded_cell
from treadle._pickling.guards import HASHED_BY_IDENTITY, Guard, guards_for, still_hold
from treadle._rpc.connection import Connection

from . import batch_watcher

_KEPT_FUNCTIONS = 64
_MISSING = object()


class _Known(NamedTuple):
    job: Submission
    guards: list[Guard]
    server: object


class RepeatedCalls:
    """For durable calls with these options. Thread-safe."""

    def __init__(self, connection: Connection, options: Options) -> None:
        self._connection = connection
        self._options = options
        self._known: dict[object, _Known] = {}
        self._lock = threading.Lock()
        self._cohort: weakref.ref[batch_watcher.Cohort] | None = None

    @staticmethod
    def suits(options: Options) -> bool:
        """The others are pickled for each call, or may have been changed since."""
        given = options.request_id, options.initializer, options.retry_on, options.parent_id
        return options.durable and all(each is None for each in (*given, options.meta))

    def submit(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job | None:
        """None unless the arguments are plain, and the function pickles as it did before."""
        if type(function) not in HASHED_BY_IDENTITY:
            return None
        if (arguments := plain_pickle(args, kwargs)) is None:
            return None
        connection, known = self._connection, self._known.get(function)
        if (
            known is None
            or known.server is not connection.server
            or not still_hold(known.guards, _MISSING)
            or known.job.state != connection.state.read()
        ):
            known = self._learn(function)
        return known and self._in_cohort(known.job.submit_again(arguments))

    def _learn(self, function: Any) -> _Known | None:
        connection = self._connection
        guards = guards_for(function, _MISSING)  # First, so that they miss no change.
        if guards is None or autoreloaded_cell() is not None:
            return None
        watched, job = connection.bundler.guards(), Submission(connection, self._options, function)
        job.pack_function(job.spec.call, function)
        job.mark(job.spec.call.arguments)
        job.seal([job.spec])
        known = _Known(job, [*watched, *guards], connection.server)
        if len(self._known) >= _KEPT_FUNCTIONS:
            self._known.clear()
        is_uploaded = job.spec.call.function.data.HasField("blob")  # That would go with its jobs.
        if not is_uploaded and connection.bundler.has_found(job.needs.modules - {"__main__"}):
            self._known[function] = known
        return known

    def _in_cohort(self, job_id: str) -> Job:
        with self._lock:
            cohort = None if self._cohort is None else self._cohort()
            if cohort is None or not cohort.add(job_id):
                cohort = batch_watcher.Cohort(self._connection, [job_id])
                self._cohort = weakref.ref(cohort)
        return Job(self._connection, job_id, cohort)
