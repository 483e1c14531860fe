"""The client with which a job submits others."""

import contextlib
import functools
import hashlib
import threading
from collections.abc import Callable

import _treadle_engine
from treadle import Client, TreadleError
from treadle._api.nested import NestedClients

from ..runners.runner import Runner
from .resources import JobResources
from .scope import current_scope

_LOCK = threading.Lock()
_COUNTING = threading.Lock()
_clients: NestedClients | None = None


class _Try:
    """Of a call, or of an item. All of a job's other code, such as its reducers, counts as one."""

    def __init__(self, scope: _treadle_engine.Scope, resources: JobResources) -> None:
        index, attempt = scope.index, scope.attempt
        self.has_run_before = attempt > 1
        self._place = f"{scope._job_id}/{index}/{resources.member * (index is None)}".encode()
        self._attempt = b"" if index is None else b"%d" % attempt
        self._counts = resources.child_counts

    def next_request_id(self, digest: bytes) -> str:
        name = hashlib.sha256(self._place + digest).digest()[:20]
        key = name + self._attempt
        with _COUNTING:
            count = self._counts[key] = self._counts.get(key, 0) + 1
        return f"treadle-child/{name.hex()}/{count}"


def _current_try(first: _treadle_engine.Scope) -> _Try | None:
    """A client may be kept, and used by another item than the `first`, or by another job."""
    scope = current_scope() or first
    # A lane's task has no place in its job by which to know it again.
    if scope.id != first._job_id or (resources := scope._resources()) is None:
        return None
    return _Try(scope, resources)


def _await_children(runner: Runner, socket: int, seconds: float) -> bool:
    with runner.awaiting_children():
        return _treadle_engine.await_socket(socket, seconds)


def client_for(scope: _treadle_engine.Scope, runner: Runner) -> Client:
    global _clients
    with _LOCK:
        if _clients is None:
            config = _treadle_engine.config()
            _clients = NestedClients(
                config.local_socket,
                functools.partial(_await_children, runner),
                scope._bundle,
                runner.environment_changes,
                config.runtime,
            )
    # The daemon knows a lane, but not its tasks, so it cannot cancel the children of one.
    is_task = scope.id != scope._job_id
    adopt = functools.partial(_adopt, _clients, scope) if is_task else None
    parent = None if is_task else functools.partial(_current_try, scope)
    return _clients.client(scope._job_id, parent, adopt)


def _adopt(
    clients: NestedClients, scope: _treadle_engine.Scope, store: Callable[[], list[str]]
) -> list[str]:
    """An interrupt before the answer has come would leave the children unknown."""
    try:
        _treadle_engine.defer_interrupts(+1)
        ids = store()
        if resources := scope._resources():
            resources.child_cancellers += (functools.partial(_cancel, clients, it) for it in ids)
        return ids
    finally:
        _treadle_engine.defer_interrupts(-1)


def _cancel(clients: NestedClients, job_id: str) -> None:
    with contextlib.suppress(TreadleError):
        clients.cancel(job_id)
