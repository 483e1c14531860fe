"""The client with which a job submits others. It is all that an engine uses of this layer."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from treadle._backends.children import Adopt, Parent
from treadle._backends.daemon.server import Daemon
from treadle._backends.options import JobOptions
from treadle._bundles.bundler import Bundle, Bundler
from treadle._bundles.client_state import ClientState, StateReader
from treadle._rpc import methods
from treadle._rpc.connection import Connection
from treadle._rpc.local_transport import AwaitAside, LocalTransport
from treadle.v1.service_pb2 import CancelJobRequest

from .client import Client

EnvironmentChanges = Callable[[], Mapping[bytes, bytes | None]]
"""Gives the variables that the calling job has set or removed."""


class _ParentsBundle(Bundler):
    """Children have their parent's modules, which the daemon keeps for as long as it has that."""

    def __init__(self, bundle: str) -> None:
        super().__init__((), ())
        self._bundle = Bundle(bundle, b"", frozenset()) if bundle else None

    def ships(self, package: str) -> bool:
        return True  # So no version is compared.

    def bundle_for(self, packages: Iterable[str], *args: Any, **options: Any) -> Bundle | None:
        return self._bundle


class _ParentsState(StateReader):
    def __init__(self, changes: EnvironmentChanges) -> None:
        self._changes = changes

    def read(self) -> ClientState:
        process, settings = super().read()
        return ClientState(process, settings._replace(environment=tuple(self._changes().items())))


class NestedClients:
    """One engine's connection to its daemon, which all its jobs share."""

    def __init__(
        self,
        socket_name: str,
        await_aside: AwaitAside,
        bundle: str,
        changes: EnvironmentChanges,
        runtime: str,
    ) -> None:
        """Children run in their parent's `runtime`, which is empty for the threads."""
        self._runtime = runtime or None
        transport = LocalTransport(f"@{socket_name}", await_aside)
        connection = Connection(transport, first_wait=60, outage_limit=60)
        self._daemon = Daemon(connection, _ParentsBundle(bundle))
        self._daemon.state = _ParentsState(changes)

    def client(
        self,
        parent_id: str,
        parent: Callable[[], Parent | None] | None,
        adopt: Adopt | None,
    ) -> Client:
        """The arguments are as in JobOptions."""
        options = JobOptions(runtime=self._runtime, parent_id=parent_id, parent=parent, adopt=adopt)
        return Client(self._daemon, options)

    def cancel(self, job_id: str) -> None:
        self._daemon.connection.call(methods.CANCEL_JOB, CancelJobRequest(job_id=job_id))
