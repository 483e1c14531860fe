"""Submits jobs to a daemon."""

from collections.abc import Callable, Iterable
from typing import Any

from treadle._backends.backend import Args, Backend, Kwargs, Take
from treadle._backends.options import JobOptions
from treadle._backends.protocol import JobHandle
from treadle._backends.submission import Function

from . import batch_watcher
from .handle import DaemonHandle
from .repeated_calls import RepeatedCalls
from .server import Daemon
from .stream_ends import PassedEnds


class DaemonBackend(Backend):
    server: Daemon

    def __init__(self, server: Daemon, options: JobOptions) -> None:
        super().__init__(server, options)
        self._repeated = RepeatedCalls(server, options) if RepeatedCalls.suits(options) else None

    def submit(self, fn: Function, args: Args, kwargs: Kwargs) -> JobHandle:
        handle = self._repeated and self._repeated.submit(fn, args, kwargs)
        return handle or super().submit(fn, args, kwargs)

    def prepare_call(
        self, fn: Function, args: Args, kwargs: Kwargs, imports: Iterable[str] = ()
    ) -> Callable[[], JobHandle]:
        with PassedEnds(self.server, self.options) as ends:
            store = super().prepare_call(fn, args, kwargs, imports)
        return lambda: ends.attach(store)

    def prepare_many(
        self, fn: Function, items: Iterable[Any], take: Take
    ) -> Callable[[], list[JobHandle]]:
        job = self._new_job(fn)
        job.pack_repeated_function(fn)
        taken = take(items, job)

        def store() -> list[JobHandle]:
            ids: list[str] = []
            try:
                job.submit_calls(taken, ids)
            except BaseException as error:
                vars(error)["submitted"] = self._watched(ids)
                raise
            return self._watched(ids)

        return store

    def _stored(self, job_id: str) -> DaemonHandle:
        return DaemonHandle(self.server, job_id)

    def _watched(self, ids: list[str]) -> list[JobHandle]:
        server = self.server
        handles: list[JobHandle] = []
        for start in range(0, len(ids), batch_watcher.SIZE):
            batch = ids[start : start + batch_watcher.SIZE]
            # A watcher waits on a thread of its own, which would not give up a job's slot.
            watcher = None if server.in_job else batch_watcher.BatchWatcher(server, batch)
            handles += [DaemonHandle(server, job_id, watcher) for job_id in batch]
        return handles
