"""The end of a stream that travels to a job, and the rules for passing one."""

import contextlib
import pickle
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from treadle._api.job import Job
from treadle._backends.options import Options
from treadle._pickling import PYTHON_VERSION
from treadle._rpc.connection import Connection

from .byte_stream import Line

_PICKLED: ContextVar[list[Line] | None] = ContextVar("treadle.ends", default=None)


class MisplacedEnd(pickle.PicklingError):
    """An end was pickled, but not for a call."""


class Ticket(NamedTuple):
    """What a job needs to join a stream."""

    stream_id: str
    capacity: int
    python_version: str
    """The client's."""


class JobEnd:
    """From `Stream.sender()` or `Stream.receiver()`. In a job it is one side of a Chan."""

    def __init__(self, line: Line, join: Callable[[Ticket], object], owner: object = None) -> None:
        """The job gets what `join` returns there. `owner` is kept alive until then."""
        self._line = line
        self._join = join
        self._owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        if (lines := _PICKLED.get()) is None:
            raise MisplacedEnd(
                "a stream's end can be passed only to client.options(durable=False).submit()"
            )
        lines.append(self._line)
        return self._join, (Ticket(self._line.id, self._line.capacity, PYTHON_VERSION),)


class Handover:
    """Within it, ends can be pickled, for one call."""

    def __init__(self, connection: Connection, options: Options) -> None:
        self._connection = connection
        self._options = options
        self._pickled: list[Line] = []

    def __enter__(self) -> "Handover":
        self._token = _PICKLED.set(self._pickled)
        return self

    def __exit__(self, *exception: object) -> None:
        _PICKLED.reset(self._token)

    def complete(self, submit: Callable[[], Job]) -> Job:
        """Ties the ends to the job. If it raises, they can be passed again."""
        with contextlib.ExitStack() as claims:
            for line in self._pickled:
                self._check(line)
                line.claim()
                claims.callback(line.unclaim)
            job = submit()
            claims.pop_all()
        for line in self._pickled:
            line.follow(job)
        return job

    def _check(self, line: Line) -> None:
        if self._options.durable:
            raise ValueError(
                "a stream ends with its client, so a durable job cannot take its end; "
                "submit with client.options(durable=False)"
            )
        if self._options.retries:
            raise ValueError("a stream cannot be replayed, so a job that has one takes no retries")
        if self._options.runtime:
            raise ValueError("a stream needs the engine's routines, so its job takes no runtime")
        if line.connection is not self._connection:
            raise ValueError("the stream is another client's; submit with the one that opened it")


def make_sender(ticket: Ticket) -> object:
    from treadle._worker.streams.forwarding import Outgoing  # Only a job needs routines.

    return Outgoing(ticket).sender()


def make_receiver(ticket: Ticket) -> object:
    from treadle._worker.streams.forwarding import Incoming

    return Incoming(ticket).chan.receiver()
