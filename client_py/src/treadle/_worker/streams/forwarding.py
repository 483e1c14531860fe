"""The routines that join a stream to a Chan, in a job.

That Chan has no buffer, so a value counts against the stream's capacity until the job has it.
"""

import abc
import contextlib
import sys
import time
from typing import Any

from treadle._errors import (
    ChanClosed,
    LimitExceeded,
    SerializationError,
    StreamBroken,
    TreadleError,
)
from treadle._pickling import Pickled, dump
from treadle.routines import Chan, Sender, _job, go
from treadle.v1.service_pb2 import StreamNews

from .connection import StreamConnection
from .window import Window, check_size

_MAX_ERROR = 1000
# How long a job may go on after a close and still fail the stream, as it does from `finally`.
_CLOSE_SECONDS = 0.1
# The same, if an exception was on its way at the close.
_UNWIND_SECONDS = 5.0
# How long a job that has lost its client waits to be cancelled, before its end closes.
_CANCEL_SECONDS = 5.0
# How long word of the values taken may wait for more of its kind.
_TAKEN_SECONDS = 0.001


class _Forwarder(abc.ABC):
    def __init__(self, stream_id: str, capacity: int, python_version: str) -> None:
        self._capacity, self._python_version = capacity, python_version
        self._connection = StreamConnection(stream_id)
        self.chan: Chan[Any] = Chan()
        # From the listener to the mover. The window keeps it from filling.
        self._inbox: Chan[Any] = Chan(capacity)
        self._failure: TreadleError | None = None
        self._is_over = False  # The client has closed it, or the job is ending.
        self._listener = go(self._listen)
        self._mover = go(self._move_and_close)
        _job.at_end(self._end)

    @abc.abstractmethod
    def _hear(self, news: StreamNews) -> None: ...

    def _hear_no_more(self) -> None:
        self._inbox.close()

    @abc.abstractmethod
    def _move(self) -> None:
        """Until either side is done; which it may raise ChanClosed for."""

    def _listen(self) -> None:
        with contextlib.closing(self._connection):
            with contextlib.suppress(TreadleError, OSError):
                while (response := self._connection.hear()) is not None:
                    with contextlib.suppress(ChanClosed):
                        self._hear(response.news)
                    if response.news.closed:
                        self._is_over = True
                        self._hear_no_more()
                    elif response.left and not self._is_over:
                        break
            if not self._is_over:
                # A close now would pass off part of the values as all of them.
                time.sleep(_CANCEL_SECONDS)
                self._failure = StreamBroken("the stream is broken: its client is lost")
            self._hear_no_more()

    def _move_and_close(self) -> None:
        with contextlib.suppress(ChanClosed, OSError):
            try:
                self._move()
            except (SerializationError, LimitExceeded) as error:
                self._failure = error
                self._say_broken(str(error))
        self.chan.close()

    def _say_broken(self, why: str) -> None:
        self._connection.say(closed=True, error=why[:_MAX_ERROR].encode(errors="replace").decode())

    def _end(self) -> None:
        """Hands over all that was sent. The job's outcome then tells the client how it ended."""
        self._is_over = True
        self._inbox.close()
        self.chan.close()
        self._mover.join()
        with contextlib.suppress(OSError):
            self._connection.leave()
        self._listener.join()
        if self._failure is not None:
            raise self._failure


class Incoming(_Forwarder):
    """Its inbox has the client's pickles."""

    def _hear(self, news: StreamNews) -> None:
        for data in news.values:
            self._inbox.send(data)

    def _move(self) -> None:
        taken = 0
        for data in self._inbox:
            value = Pickled(data, (), "a stream's value", self._python_version).load()
            try:
                self.chan.send(value, timeout=_TAKEN_SECONDS if taken else None)
            except TimeoutError:
                self._connection.say(taken=taken)
                taken = 0
                self.chan.send(value)
            taken += 1
            if not len(self._inbox) or 2 * taken >= self._capacity:
                self._connection.say(taken=taken)
                taken = 0


class Outgoing(_Forwarder):
    """Its inbox has counts of the values that the client has taken."""

    close_seconds = _CLOSE_SECONDS
    cut_short_by = ""

    def sender(self) -> Sender[Any]:
        return _PicklingSender(self)

    def _hear(self, news: StreamNews) -> None:
        if news.taken:
            self._inbox.send(news.taken)

    def _hear_no_more(self) -> None:
        super()._hear_no_more()
        self.chan.close()

    def _move(self) -> None:
        window = Window(self._capacity)
        # It takes a value only when there is room, so the job's end never waits for the client.
        for data in self.chan:
            if isinstance(data, TreadleError):
                raise data
            window.add(data)
            self._connection.send(data)
            while not window.has_room:
                window.release(self._inbox.recv())
        with contextlib.suppress(TimeoutError):
            while True:  # The job's end closes the inbox.
                self._inbox.recv(timeout=self.close_seconds)
        if self.cut_short_by:
            self._say_broken(self.cut_short_by)
        else:
            self._connection.say(closed=True)


class _PicklingSender(Sender[Any]):
    """The job may change a value as soon as it has sent it."""

    __slots__ = ("_forwarder",)

    def __init__(self, forwarder: Outgoing) -> None:
        super().__init__(forwarder.chan)
        self._forwarder = forwarder

    def close(self) -> None:
        self._note_failure(sys.exc_info()[1])
        super().close()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._note_failure(error)
        super().__exit__(kind, error, traceback)

    def _note_failure(self, error: BaseException | None) -> None:
        if not (error is None or isinstance(error, ChanClosed) or self._chan.closed):
            self._forwarder.close_seconds = _UNWIND_SECONDS
            self._forwarder.cut_short_by = f"{type(error).__name__}: {error}"

    def _as_sent(self, value: object) -> bytes | TreadleError:
        try:
            return check_size(dump(value, "a stream's value"))
        except (SerializationError, LimitExceeded) as error:
            return error
