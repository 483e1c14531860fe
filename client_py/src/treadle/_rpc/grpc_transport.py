"""The Transport over gRPC. Only this and its counterpart in `aio` import grpcio."""

import math
import os
import threading
import time
import urllib.parse
from collections.abc import Generator
from typing import Any

import grpc

from treadle._errors import TreadleError

from . import time_limit
from .grpc_channel import Channel, end_stuck_writes, error_of
from .outages import PROBE_STEPS, Probing
from .transport import Request

_owner_pid: int | None = None  # The process that first used gRPC.


def _refuse_after_fork() -> None:
    if _owner_pid not in (None, os.getpid()):
        raise TreadleError(
            "this process was forked from one that uses a Treadle client, and gRPC does not "
            "survive a fork; start it with multiprocessing's 'spawn' or 'forkserver' method"
        )


class GrpcTransport:
    """While it is in use, a thread probes the daemon, and replaces a channel that is silent."""

    is_local = in_job = False

    def __init__(
        self,
        address: str,
        token: str | None,
        ca_certificates: bytes | None,
        outage_limit: float = 30,
    ) -> None:
        global _owner_pid
        _refuse_after_fork()
        _owner_pid = os.getpid()
        self.address = address
        self.same_host = address.startswith("unix:")
        self.probing = Probing.within(outage_limit, reconnects=not self.same_host)
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._calls: set[object] = set()
        self._is_watched = self._was_used = False
        self.metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._target, self._credentials = address, None
        if self.same_host:
            self._path = os.path.abspath(address.removeprefix("unix:"))
            self._target = f"unix:{urllib.parse.quote(os.fsencode(self._path))}"
        elif ca_certificates is not None:
            self._credentials = grpc.ssl_channel_credentials(ca_certificates)
        self._channel = self.open_channel(grpc)

    def open_channel(self, api: Any) -> Channel:
        """`api` is grpc or grpc.aio."""
        return Channel(api, self._target, self._credentials, self.probing)

    def call(
        self, method: str, request: Request, *, timeout: float | None = None, patient: bool = False
    ) -> Any:
        channel = self._begin(key := object())
        try:
            return channel.methods[method](
                request, timeout=timeout, metadata=self.metadata, wait_for_ready=patient
            )
        except (grpc.RpcError, ValueError) as error:
            raise self._translate(channel, method, error) from None
        finally:
            self._calls.discard(key)

    def stream(
        self, method: str, request: Request, *, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        channel = self._begin(key := object())
        try:
            call = channel.methods[method](request, timeout=timeout, metadata=self.metadata)
            try:
                is_limited = timeout is None and time_limit.is_set()
                yield from self._unless_overdue(channel, call) if is_limited else call
            finally:
                if _owner_pid == os.getpid():
                    call.cancel()
        except (grpc.RpcError, ValueError) as error:
            raise self._translate(channel, method, error) from None
        finally:
            self._calls.discard(key)

    def check_usable(self) -> None:
        _refuse_after_fork()

    def close(self) -> None:
        if _owner_pid == os.getpid():
            with self._lock:
                self._closed.set()
            self._channel.close()

    def _unless_overdue(self, channel: Channel, call: Any) -> Generator[Any, None, None]:
        """gRPC has no timeout for one reply of many, so a thread cancels the call."""
        probe_at = time.monotonic() + time_limit.until_probe()
        has_ended, is_overdue = threading.Event(), threading.Event()

        def watch() -> None:
            while not (is_overdue.is_set() or has_ended.wait(time_limit.CHECK_INTERVAL / 2)):
                is_late = (due := probe_at) <= time.monotonic()
                if is_late and not self._answers(channel, time_limit.GRACE) and due == probe_at:
                    is_overdue.set()
                    call.cancel()

        threading.Thread(target=watch, name="treadle-time-limit", daemon=True).start()
        try:
            for response in call:
                probe_at = math.inf
                yield response
                probe_at = time.monotonic() + time_limit.until_probe()
        except grpc.RpcError:
            if is_overdue.is_set():
                raise time_limit.overdue(self.address) from None
            raise
        finally:
            has_ended.set()

    def _begin(self, key: object) -> Channel:
        _refuse_after_fork()
        with self._lock:
            self._calls.add(key)
            self._was_used = True
            if not self._is_watched:
                threading.Thread(target=self._watch, name="treadle-probe", daemon=True).start()
                self._is_watched = True
            return self._channel

    def _watch(self) -> None:
        while not self._closed.wait(self.probing.interval):
            with self._lock:
                if not (self._calls or self._was_used):
                    self._is_watched = False
                    return
                self._was_used = False
            if self._answers(channel := self._channel, self.probing.patience):
                continue
            with self._lock:
                if self._closed.is_set():
                    return
                channel.note_silence()
                self._channel = self.open_channel(grpc)
            if self.same_host:
                end_stuck_writes(self._path)
            channel.close()

    def _answers(self, channel: Channel, seconds: float) -> bool:
        """An error will do, since the calls then get one too."""
        answered = threading.Event()
        try:
            probe = channel.probe.future(b"")
        except ValueError:  # It is closed.
            return True
        probe.add_done_callback(lambda _: answered.set())
        return any(answered.wait(seconds / PROBE_STEPS) for _ in range(PROBE_STEPS))

    def _translate(self, channel: Channel, method: str, error: Exception) -> Exception:
        if self._closed.is_set():
            return TreadleError("the client is closed")
        if silence := channel.silence():
            return silence
        return error_of(method, error) if isinstance(error, grpc.RpcError) else error
