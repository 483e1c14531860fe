"""A Dask worker's daemon, and the tasks that run on it."""

import contextlib
import os
import shutil
import tempfile
import threading
from typing import Any

import distributed

from treadle._api.client import Client
from treadle._api.connecting import connect
from treadle._api.local import local
from treadle._backends.cluster import shuffle
from treadle._backends.cluster.messages import Outcome, Pieces, Summary, TaskSpec
from treadle._backends.submission import source_of
from treadle._errors import TreadleError, Unavailable
from treadle._pickling import Pickled
from treadle._rpc import methods
from treadle._version import __version__
from treadle.v1 import job_pb2, service_pb2

from ._task_run import Lost, TaskRun

_MAX_TRIES = 3
# Blocks are what an engine's workers share out.
_BLOCK_BYTES = 256 << 10


class Host:
    """Thread-safe. Its public methods are the cluster's tasks; see worker_plugin.py."""

    cut = staticmethod(shuffle.cut)
    pick = staticmethod(shuffle.pick)
    pool = staticmethod(shuffle.pool)

    def __init__(self, worker: Any, settings: dict[str, Any]) -> None:
        self._worker = worker
        self._settings = settings
        self._name = f"the Dask worker {worker.address}"
        self._lock = threading.Lock()
        self._client: Client | None = None
        self._is_closed = False
        self._runs: dict[object, TaskRun] = {}  # By their tasks' keys.

    def describe(self) -> bytes:
        return self._connect()._server.info.SerializeToString()

    def try_settings(self, settings: dict[str, Any]) -> None:
        """Before they replace those under which other clients' jobs are running."""
        with contextlib.closing(Host(self._worker, settings)) as trial:
            trial.describe()

    def find_files(self, request: bytes) -> bytes:
        message = service_pb2.FindFilesRequest.FromString(request)
        found = self._connect()._server.connection.call(methods.FIND_FILES, message)
        return found.SerializeToString()

    def activity(self, seconds: float | None) -> list[tuple[Any, ...]]:
        """By the scheduler's clock."""
        shift = self._worker.scheduler_delay
        spans = self._connect().activity(seconds)
        return [tuple(it._replace(start=it.start + shift, end=it.end + shift)) for it in spans]

    def run(self, task: TaskSpec) -> Outcome:
        return self._run_on_daemon(task, job_pb2.JobSpec.FromString(task["spec"]))

    def scan(self, task: TaskSpec) -> tuple[Summary, list[dict[str, int]]]:
        outcome = self.run(task)
        payloads = (job_pb2.ResultBatch.FromString(it).payload for it in outcome["batches"])
        lists = (Pickled(it.data.embedded, (), "a scan", it.python_version) for it in payloads)
        return outcome["summary"], [scan for each in lists for scan in each.load()]

    def follow(self, task: TaskSpec, source: Outcome) -> Outcome:
        """Runs it on part of another job's result."""
        shuffle.require_success(source)
        spec = job_pb2.JobSpec.FromString(task["spec"])
        batches = map(job_pb2.ResultBatch.FromString, source["batches"])
        source_of(spec).batches.batches.extend(batches)
        return self._run_on_daemon(task, spec)

    def merge(self, task: TaskSpec, *inputs: Pieces) -> Outcome:
        spec = job_pb2.JobSpec.FromString(task["spec"])
        blocks, held = spec.map_reduce.source.pieces.blocks, bytearray()
        for pieces in shuffle.pool(*inputs).values():
            for piece in pieces:
                if len(held) >= _BLOCK_BYTES:
                    blocks.add(embedded=bytes(held))
                    held.clear()
                held += piece
        blocks.add(embedded=bytes(held))
        return self._run_on_daemon(task, spec)

    def abandon(self, key: object) -> None:
        """Dask cannot stop a task that it no longer wants. This does, without blocking."""
        if run := self._runs.get(key):
            run.abandon()

    def stop(self, job_id: str) -> None:
        """Returns once nothing of that job is running here."""
        runs = [it for it in self._runs.copy().values() if it.task["job_id"] == job_id]
        for run in runs:
            run.abandon()
        for run in runs:
            run.over.wait()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for run in self._runs.copy().values():
                run.abandon()
            if self._client is not None:
                self._client.close()

    def _run_on_daemon(self, task: TaskSpec, spec: job_pb2.JobSpec) -> Outcome:
        self._check_files(spec)
        key = self._worker.get_current_task()
        self._runs[key] = run = TaskRun(self._worker, task, spec)
        try:
            if self._worker.state.tasks[key].state == "cancelled":
                run.abandon()
            for _ in range(_MAX_TRIES):
                try:
                    if not (run.is_abandoned or self._is_closed):
                        return run.run(self._connect()._server)
                except Lost as error:
                    cause = str(error)
                # If Dask wants it after all, as when this worker is leaving, it starts again.
                if run.is_abandoned or self._is_closed:
                    raise distributed.Reschedule
            raise Unavailable(f"{self._name} has lost its daemon {_MAX_TRIES} times: {cause}")
        finally:
            del self._runs[key]
            run.over.set()

    def _check_files(self, spec: job_pb2.JobSpec) -> None:
        for file in source_of(spec).files.files:
            if not os.path.exists(file.path):
                raise FileNotFoundError(
                    f"{self._name} has no file {os.fsdecode(file.path)}; "
                    "a cluster reads files from storage that all its hosts share"
                )

    def _connect(self) -> Client:
        """Starts the daemon, if it is our own and is not running."""
        with self._lock:
            if self._is_closed:
                raise distributed.Reschedule
            if self._client is not None and self._client._server.connection.gone_for_good():
                self._client.close()
                self._client = None
            if self._client is None:
                try:
                    self._client = self._open()
                except TreadleError as error:
                    raise type(error)(f"on {self._name}: {error}") from None
            return self._client

    def _open(self) -> Client:
        address = self._settings["address"] or os.environ.get("TREADLE_ADDRESS")
        with contextlib.ExitStack() as resources:
            if address:
                client = connect(address)
            else:
                # Dask clears this folder away even after a worker has been killed.
                folder = tempfile.mkdtemp(prefix="treadle-", dir=self._worker.local_directory)
                resources.callback(shutil.rmtree, folder, ignore_errors=True)
                flags = {"workers": self._worker.state.nthreads, **self._settings["flags"]}
                client = local(data_dir=folder, **flags)
            resources.enter_context(client._resources)
            if (version := client._server.info.version) != __version__:
                raise TreadleError(f"its daemon is Treadle {version}, and its client {__version__}")
            client._resources = resources.pop_all()
        return client
