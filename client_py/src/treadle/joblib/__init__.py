"""A joblib backend. Importing this registers it as "treadle"."""

import copy
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from operator import methodcaller
from typing import Any

from joblib import ParallelBackendBase, register_parallel_backend
from joblib.parallel import AutoBatchingMixin, FallbackToBackend, SequentialBackend

from treadle._api.client import Client
from treadle._api.pool import stand_in
from treadle._backends.runtimes import can_be_worker
from treadle._pickling import shared
from treadle._typing import StrPath

from ._big_arguments import BigArguments

__all__ = ["TreadleBackend"]

_IDLE_SECONDS = 300  # As in loky.
_RUN_BATCH = methodcaller("__call__")

_private_lock = threading.Lock()
_private_clients: dict[tuple[int, str], Client] = {}

_Callback = Callable[["Future[Any]"], object]


class TreadleBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's batches on the daemon of `client`. `runtime` is then as the option.

    Without a client it uses a private daemon, which lasts until the process exits. Then `runtime`
    and `flags` are as for `treadle.Executor`. Either way the default is processes of this Python,
    wherever the daemon allows that.
    """

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(
        self,
        client: Client | None = None,
        runtime: StrPath | bool | None = None,
        nesting_level: int | None = None,
        **flags: Any,
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        if client is not None:
            if not isinstance(client, Client):
                raise TypeError(f"client must be a treadle.Client, not {client!r}")
            if flags:
                raise TypeError(f"{min(flags)}= is for a private daemon, but a client is given")
            may_be_own = client._server.info.allows_client_python and can_be_worker()
            if runtime is None and may_be_own:
                runtime = client._options.runtime or True
            if runtime:
                client = client.options(runtime=runtime)  # type: ignore[arg-type]
        self._given_client = client
        self._runtime = runtime
        self._flags = flags
        self._call: _Call | None = None
        self.parallel: Any = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if shared.blob_folder is not None:  # In a job, whose siblings have the other workers.
            return 1
        if n_jobs is None or n_jobs == -1:
            return max(self._client().workers, 2)  # With 1, joblib would run the tasks itself.
        return n_jobs if n_jobs > 0 else max(self._client().workers + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **settings: Any) -> int:
        self._n_jobs = self.effective_n_jobs(n_jobs)
        if self._n_jobs == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        if parallel is not self.parallel:
            # All the Parallels under one parallel_config get the same backend, and may overlap.
            own = copy.copy(self)
            own.parallel, own._call = parallel, None
            raise FallbackToBackend(own)
        self._threshold = settings.get("max_nbytes")
        self._writable = settings.get("mmap_mode", "r") != "r"
        return self._n_jobs

    def start_call(self) -> None:
        client = self._client()
        arguments = None
        if self._threshold is not None:
            arguments = BigArguments(client.put, self._threshold, writable=self._writable)
        self._call = _Call(client, self._n_jobs, arguments)

    def submit(self, func: Any, callback: _Callback) -> None:
        if (call := self._call) is not None:
            call.add(func, callback)

    def retrieve_result_callback(self, out: "Future[Any]") -> Any:
        return out.result()

    def stop_call(self) -> None:
        call, self._call = self._call, None
        if call is not None:
            call.close()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.stop_call()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def _client(self) -> Client:
        client = self._given_client or _private_client(self._runtime, self._flags)
        return client.options(name=client._options.name or "joblib")


class _Call:
    """The batches of one call of a Parallel, of which at most `n_jobs` run at once."""

    def __init__(self, client: Client, n_jobs: int, arguments: BigArguments | None) -> None:
        self._executor = client.executor()
        self._executor._batcher.versions.shares_files = client._server.same_host
        self._arguments = arguments
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Any, _Callback]] = deque()
        self._room = n_jobs if n_jobs < client.workers else sys.maxsize

    def add(self, batch: Any, callback: _Callback) -> None:
        """joblib calls this under a lock of its own."""
        try:
            if self._arguments is not None:
                batch.items = self._arguments.replace(batch.items)
        except Exception as error:
            return _fail(callback, error)
        with self._lock:
            self._waiting.append((batch, callback))
        return self._send(freed=0)

    def close(self) -> None:
        """Stops whatever has not finished."""
        with self._lock:
            self._waiting.clear()
        self._executor.terminate_workers()

    def _send(self, freed: int) -> None:
        with self._lock:
            self._room += freed
            if not (self._waiting and self._room):
                return
            self._room -= 1
            batch, callback = self._waiting.popleft()
        try:
            future = self._executor.submit(_RUN_BATCH, batch)
        except Exception as error:
            _fail(callback, error)
        else:
            future.add_done_callback(callback)
            future.add_done_callback(lambda _: self._send(freed=1))


def _fail(callback: _Callback, error: Exception) -> None:
    """Most batches are sent from the callback of another, where raising would reach nobody."""
    future: Future[Any] = Future()
    future.set_exception(error)
    callback(future)


def _private_client(runtime: StrPath | bool | None, flags: dict[str, Any]) -> Client:
    key = (os.getpid(), repr((True if runtime is None else runtime, sorted(flags.items()))))
    with _private_lock:
        client = _private_clients.get(key)
        if client is None or client._connection.gone_for_good():
            if client is not None:
                client.close()
            flags = {"engine_idle": _IDLE_SECONDS, **flags}
            client = stand_in(flags.pop("workers", None), runtime, flags, by_name=False)
            _private_clients[key] = client
    return client


register_parallel_backend("treadle", TreadleBackend)
