"""The Transport over gRPC. Only this and its twin in `aio` import grpcio."""

import os
import urllib.parse
from collections.abc import Generator
from typing import Any

import grpc
from google.protobuf import message_factory

from ._codes import to_error
from ._errors import TreadleError
from ._transport import Request
from .v1 import service_pb2

_SERVICE = service_pb2.DESCRIPTOR.services_by_name["JobService"]

_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Otherwise a new client inherits the backoff of an older one to the same address.
    ("grpc.use_local_subchannel_pool", 1),
    # Notices a daemon whose host has vanished in the middle of a long wait.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_retries", 0),
)

_owner_pid: int | None = None  # The process that first used gRPC.


def _refuse_after_fork() -> None:
    if _owner_pid not in (None, os.getpid()):
        raise TreadleError(
            "this process was forked from one that uses a Treadle client, and gRPC does not "
            "survive a fork; start it with multiprocessing's 'spawn' or 'forkserver' method"
        )


def _bind(channel: Any, method: Any) -> Any:
    takes = "stream" if method.client_streaming else "unary"
    gives = "stream" if method.server_streaming else "unary"
    return getattr(channel, f"{takes}_{gives}")(
        f"/{_SERVICE.full_name}/{method.name}",
        request_serializer=lambda message: message.SerializeToString(),
        response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
    )


class GrpcTransport:
    is_local = in_job = False

    def __init__(self, address: str, token: str | None, ca_certificates: bytes | None) -> None:
        global _owner_pid
        _refuse_after_fork()
        _owner_pid = os.getpid()
        self.address = address
        self.same_host = address.startswith("unix:")
        self._closed = False
        self.metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._target, self._credentials = address, None
        if self.same_host:
            path = os.fsencode(os.path.abspath(address.removeprefix("unix:")))
            self._target = f"unix:{urllib.parse.quote(path)}"
        elif ca_certificates is not None:
            self._credentials = grpc.ssl_channel_credentials(ca_certificates)
        self._channel, self._methods = self.open_channel(grpc)

    def open_channel(self, api: Any) -> tuple[Any, dict[str, Any]]:
        """A new channel to the daemon, and its methods by name. `api` is grpc or grpc.aio."""
        if self._credentials is None:
            channel = api.insecure_channel(self._target, _OPTIONS)
        else:
            channel = api.secure_channel(self._target, self._credentials, _OPTIONS)
        return channel, {method.name: _bind(channel, method) for method in _SERVICE.methods}

    def call(
        self, method: str, request: Request, *, timeout: float | None = None, patient: bool = False
    ) -> Any:
        _refuse_after_fork()
        try:
            return self._methods[method](
                request, timeout=timeout, metadata=self.metadata, wait_for_ready=patient
            )
        except (grpc.RpcError, ValueError) as error:
            raise self._translate(method, error) from None

    def stream(
        self, method: str, request: Request, *, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        _refuse_after_fork()
        try:
            call = self._methods[method](request, timeout=timeout, metadata=self.metadata)
            try:
                yield from call
            finally:
                if _owner_pid == os.getpid():
                    call.cancel()
        except (grpc.RpcError, ValueError) as error:
            raise self._translate(method, error) from None

    def check_usable(self) -> None:
        _refuse_after_fork()

    def close(self) -> None:
        self._closed = True
        if _owner_pid == os.getpid():
            self._channel.close()

    def _translate(self, method: str, error: Exception) -> Exception:
        if self._closed:
            return TreadleError("the client is closed")
        if not isinstance(error, grpc.RpcError):
            return error
        return to_error(method, error.code().value[0], error.details() or "")
