"""One gRPC channel to a daemon, for either of gRPC's APIs."""

import contextlib
import ipaddress
import os
import re
import select
import socket
import stat
import time
from typing import Any

from google.protobuf import message_factory

from treadle._errors import Unavailable
from treadle.v1 import error_pb2, service_pb2

from .codes import to_error
from .outages import Probing, Silence

_SERVICE = service_pb2.DESCRIPTOR.services_by_name["JobService"]

_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # In spite of its name, this is how long one try to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5000),
    ("grpc.dns_min_time_between_resolutions_ms", 500),
    # Otherwise a new client inherits the backoff of an older one to the same address.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
)

# How a proxy passes on the loss of its daemon; and how grpc.aio fails a write that is cut off.
_CUT_OFF = re.compile("RST_STREAM|Stream removed|execute_batch")
_UNKNOWN, _INTERNAL = 2, 13


class Channel:
    def __init__(self, api: Any, target: str, credentials: Any, probing: Probing) -> None:
        """`api` is grpc or grpc.aio."""
        self._silence = probing.interval + probing.patience
        self._silent_since: float | None = None
        options = (
            *_OPTIONS,
            ("grpc.enable_http_proxy", int(not _is_loopback(target))),
            # These two set TCP_USER_TIMEOUT, since gRPC ends no call while a write is stuck.
            ("grpc.keepalive_time_ms", 3_600_000),
            ("grpc.keepalive_timeout_ms", int(min(self._silence, 3600) * 1000)),
        )
        if credentials is None:
            channel = api.insecure_channel(target, options)
        else:
            channel = api.secure_channel(target, credentials, options)
        self.close = channel.close
        self.methods = {method.name: _bind(channel, method) for method in _SERVICE.methods}
        # A proxy would answer HTTP/2's pings itself; and a busy daemon answers this at once.
        self.probe = channel.unary_unary("/grpc.health.v1.Health/Check")

    def note_silence(self) -> None:
        """A probe has had no answer."""
        self._silent_since = time.monotonic() - self._silence

    def silence(self) -> Silence | None:
        since = self._silent_since
        return None if since is None else Silence(time.monotonic() - since)


def end_stuck_writes(path: str) -> None:
    """Hangs up each full connection to this unix socket, which has no TCP_USER_TIMEOUT.

    gRPC does not tell its sockets, so this looks at all of the process's.
    """
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            # Closing a copy of a file's descriptor would release this process's locks on it.
            if not stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                continue
            poll = select.poll()
            poll.register(int(name), select.POLLOUT)
            if poll.poll(0):
                continue
            # With that flag, Python leaves the socket's mode alone if a default timeout is set.
            kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
            with socket.fromfd(int(name), socket.AF_UNIX, kind) as link:
                if isinstance(peer := link.getpeername(), str) and os.path.samefile(peer, path):
                    link.shutdown(socket.SHUT_RDWR)


def error_of(method: str, error: Any) -> Exception:
    """From a grpc.RpcError."""
    code, details = error.code().value[0], error.details() or ""
    if code in (_UNKNOWN, _INTERNAL) and _CUT_OFF.search(details):
        return Unavailable(f"the call was cut off: {details}")
    trailers = dict(tuple(error.trailing_metadata() or ()))
    detail = error_pb2.ErrorDetail.FromString(trailers.get("treadle-error-bin", b""))
    return to_error(method, code, details, detail)


def _is_loopback(target: str) -> bool:
    host = target.rpartition(":")[0].strip("[]").rstrip(".").lower()
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _bind(channel: Any, method: Any) -> Any:
    takes = "stream" if method.client_streaming else "unary"
    gives = "stream" if method.server_streaming else "unary"
    return getattr(channel, f"{takes}_{gives}")(
        f"/{_SERVICE.full_name}/{method.name}",
        request_serializer=lambda message: message.SerializeToString(),
        response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
    )
