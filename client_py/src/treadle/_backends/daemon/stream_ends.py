"""The end of a stream that travels to a job, and the rules for passing one."""

import contextlib
import pickle
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from treadle._backends.options import JobOptions
from treadle._backends.protocol import JobHandle
from treadle._pickling import PYTHON_VERSION
from treadle._worker.streams import Ticket

from .byte_stream import ByteStream
from .handle import DaemonHandle
from .server import Daemon

_PICKLED: ContextVar[list[ByteStream] | None] = ContextVar("treadle.ends", default=None)


class MisplacedEnd(pickle.PicklingError):
    """An end was pickled, but not for a call."""


class JobEnd:
    """From `Stream.sender()` or `Stream.receiver()`. In a job it is one side of a Chan."""

    def __init__(
        self, stream: ByteStream, join: Callable[[Ticket], object], owner: object = None
    ) -> None:
        """The job gets what `join` returns there. `owner` is kept alive until then."""
        self._stream = stream
        self._join = join
        self._owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        if (streams := _PICKLED.get()) is None:
            raise MisplacedEnd(
                "a stream's end can be passed only to client.options(durable=False).submit()"
            )
        streams.append(self._stream)
        return self._join, (Ticket(self._stream.id, self._stream.capacity, PYTHON_VERSION),)


class PassedEnds:
    """Within it, ends can be pickled, for one call."""

    def __init__(self, daemon: Daemon, options: JobOptions) -> None:
        self._daemon = daemon
        self._options = options
        self._pickled: list[ByteStream] = []

    def __enter__(self) -> "PassedEnds":
        self._token = _PICKLED.set(self._pickled)
        return self

    def __exit__(self, *exception: object) -> None:
        _PICKLED.reset(self._token)

    def attach(self, submit: Callable[[], JobHandle]) -> JobHandle:
        """Ties the ends to the job. If it raises, they can be passed again."""
        with contextlib.ExitStack() as claims:
            for stream in self._pickled:
                self._check(stream)
                stream.claim()
                claims.callback(stream.unclaim)
            job = submit()
            claims.pop_all()
        for stream in self._pickled:
            stream.follow(DaemonHandle(self._daemon, job.id))
        return job

    def _check(self, stream: ByteStream) -> None:
        if self._options.durable:
            raise ValueError(
                "a stream ends with its client, so a durable job cannot take its end; "
                "submit with client.options(durable=False)"
            )
        if self._options.retries:
            raise ValueError("a stream cannot be replayed, so a job that has one takes no retries")
        if stream.daemon is not self._daemon:
            raise ValueError("the stream is another client's; submit with the one that opened it")
