"""The end of a stream that stays with the client."""

import weakref
from collections.abc import Iterator
from typing import Any

from treadle._backends import payloads
from treadle._backends.daemon.byte_stream import ByteStream
from treadle._backends.daemon.stream_ends import JobEnd, MisplacedEnd
from treadle._errors import ChanClosed
from treadle._pickling import Pickled, dump
from treadle._worker.streams import make_receiver, make_sender
from treadle._worker.streams.window import check_size


class Stream:
    """From `Client.stream()`. It goes one way, which its first use decides. Thread-safe.

    Once it is closed, or its job has succeeded, sending raises ChanClosed; so does receiving, after
    the last value. If it ends in any other way, they raise StreamBroken.
    """

    def __init__(self, stream: ByteStream) -> None:
        self._bytes = stream
        self._engine_python = stream.daemon.environment().python_version
        weakref.finalize(self, stream.abandon).atexit = False

    def receiver(self) -> JobEnd:
        """For a job, which receives what this sends."""
        self._bytes.point("to the job")
        return JobEnd(self._bytes, make_receiver, self)

    def sender(self) -> JobEnd:
        """For a job, which sends what this receives."""
        self._prepare_to_receive()
        return JobEnd(self._bytes, make_sender, self)

    def send(self, value: Any, timeout: float | None = None) -> None:
        """Waits for room, by default for ever. After a TimeoutError, the value was not sent."""
        data = self._encode(value)
        self._bytes.wait(lambda: self._bytes.offer(data), timeout)

    def try_send(self, value: Any) -> bool:
        """Returns False, having sent nothing, if there is no room."""
        return self._bytes.offer(self._encode(value))

    def recv(self, timeout: float | None = None) -> Any:
        """Waits for a value: by default without limit, or else it raises TimeoutError."""
        self._prepare_to_receive()
        return self._decode(self._bytes.wait(self._bytes.take, timeout))

    def try_recv(self) -> tuple[Any, bool]:
        """Returns (value, True), or (None, False) if none has arrived."""
        self._prepare_to_receive()
        data = self._bytes.take()
        return (None, False) if data is None else (self._decode(data), True)

    def close(self) -> None:
        """The job still gets what has been sent. Repeating it does nothing."""
        self._bytes.close()

    def __iter__(self) -> Iterator[Any]:
        while True:
            try:
                value = self.recv()
            except ChanClosed:
                return
            yield value

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close() if error is None else self._bytes.abort(error)

    def __repr__(self) -> str:
        return f"<treadle.Stream of capacity {self._bytes.capacity}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise MisplacedEnd("a stream stays with its client; pass its sender() or receiver()")

    def _encode(self, value: object) -> bytes:
        self._bytes.point("to the job")
        return check_size(dump(value, "the value", self._engine_python))

    def _prepare_to_receive(self) -> None:
        payloads.check_trust(self._bytes.daemon, "a stream's value")
        self._bytes.point("from the job")

    def _decode(self, data: bytes) -> Any:
        return Pickled(data, (), "a stream's value", self._engine_python).load()
