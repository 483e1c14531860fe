"""The client's side of a stream, as bytes: its call to the daemon, and its watch on the job."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Literal, NoReturn, TypeVar

from treadle._backends import failures
from treadle._errors import ChanClosed, StreamBroken, TreadleError
from treadle._rpc import methods
from treadle._rpc.time_limit import deadline_after, time_left
from treadle._rpc.waiter import THREAD, block_on
from treadle._worker.streams.window import MAX_CAPACITY, Window
from treadle.v1 import job_pb2, service_pb2
from treadle.v1.service_pb2 import OpenStreamRequest, OpenStreamResponse

from .handle import DaemonHandle
from .server import Daemon

T = TypeVar("T")
Direction = Literal["to the job", "from the job"]
_Message = bytes | int | Literal["closed", "left"]
"""A value to send, a count of those taken, or an ending."""

_REQUEST_BYTES = 1 << 20


class ByteStream:
    """Thread-safe."""

    def __init__(self, daemon: Daemon, capacity: int) -> None:
        if type(capacity) is not int or not 1 <= capacity <= MAX_CAPACITY:
            raise ValueError(f"capacity must be from 1 to {MAX_CAPACITY:,}, not {capacity!r}")
        self.daemon = daemon
        self.capacity = capacity
        self.listeners: set[Callable[[], None]] = set()
        """Called, on any thread, when `offer` or `take` may have another answer."""
        self._outbox: queue.SimpleQueue[_Message] = queue.SimpleQueue()

        self._changed = threading.Condition()
        self._direction: Direction | None = None
        self._is_claimed = False
        self._window = Window(capacity)
        self._arrived: deque[bytes] = deque()
        self._job: DaemonHandle | None = None
        self._was_joined = False
        self._is_abandoned = self._is_aborted = False
        self._job_ending: Exception | None = None
        self._ending: Exception | None = None

        # The stream itself cannot outlast an outage, so this waits one out beforehand.
        daemon.connection.call(methods.GET_SERVER_INFO, service_pb2.GetServerInfoRequest())
        responses = daemon.connection.transport.stream("OpenStream", self._requests())
        try:
            self.id: str = next(responses).stream_id
        except BaseException:
            self._outbox.put("left")
            raise
        _start(self._listen, responses)
        daemon.streams.add(self)

    @property
    def blocked_job(self) -> str | None:
        is_open = self._ending is None and not self._is_abandoned
        return self._job.id if is_open and self._job is not None else None

    def point(self, direction: Direction) -> None:
        """Its first use decides which way it goes."""
        with self._changed:
            if self._direction not in (None, direction):
                raise TypeError(
                    f"a stream goes one way, and this one goes {self._direction}; "
                    "open another for the way back"
                )
            self._direction = direction

    def offer(self, data: bytes) -> bool:
        """Sends it if there is room."""
        self.daemon.connection.transport.check_usable()
        with self._changed:
            if self._ending is not None:
                _raise_anew(self._ending)
            if not self._window.has_room:
                return False
            self._window.add(data)
            self._outbox.put(data)
            return True

    def take(self) -> bytes | None:
        """None if no value has arrived, but one still may."""
        return next(iter(self.take_up_to(1)), None)

    def take_up_to(self, count: int) -> list[bytes]:
        self.daemon.connection.transport.check_usable()
        with self._changed:
            values = [self._arrived.popleft() for _ in range(min(count, len(self._arrived)))]
            if self._ending is not None and not values:
                _raise_anew(self._ending)
            if self._ending is None and values:
                self._outbox.put(len(values))
            return values

    def wait(self, attempt: Callable[[], T | None], timeout: float | None) -> T:
        """Repeats `attempt` until it gives something true."""
        deadline = deadline_after(timeout)
        with self._changed:
            while not (outcome := attempt()):
                if (left := time_left(deadline)) == 0:
                    raise timed_out(timeout)
                self._changed.wait(left)
            return outcome

    def close(self) -> None:
        with self._changed:
            if not self._is_aborted:
                self._outbox.put("closed")
            self._end(ChanClosed("the stream is closed"))

    def abort(self, cause: BaseException) -> None:
        """A job that receives must not take what it has had so far for the whole."""
        with self._changed:
            if self._direction != "to the job" or self._ending is not None:
                return self.close()
            self._is_aborted = True
            self._end(_broken("an exception has left its `with`", cause))
            if self._job is not None:
                _start(_cancel, self._job)
        return None

    def abandon(self) -> None:
        """Nobody holds the stream any more. It takes no lock, since a collection may call it."""
        self._is_abandoned = True
        if not self._is_aborted:
            self._outbox.put("closed")
        if not self._is_claimed:
            self._outbox.put("left")

    def claim(self) -> None:
        """For the one job that gets its other end."""
        with self._changed:
            if self._is_claimed:
                raise ValueError("a stream's end can be passed to one job, once; open another")
            self._is_claimed = True

    def unclaim(self) -> None:
        with self._changed:
            self._is_claimed = False

    def follow(self, job: DaemonHandle) -> None:
        """The stream ends with `job`, unless it is closed before."""
        with self._changed:
            self._job = job
            if self._is_aborted:
                _start(_cancel, job)
        _start(self._await_job, job)

    def _await_job(self, job: DaemonHandle) -> None:
        ending: Exception = ChanClosed("the stream's job has ended")
        try:
            if (final := block_on(job.wait(THREAD))).state != job_pb2.JOB_STATE_SUCCEEDED:
                raise failures.to_exception(self.daemon, final.failure)
        except Exception as error:
            ending = _broken(f"its job, {job.id}, did not succeed", error)
        with self._changed:
            self._job_ending = ending
        self._outbox.put("left")  # The call ends once all that the job sent has arrived.

    def _requests(self) -> Iterator[OpenStreamRequest]:
        yield OpenStreamRequest()
        message: _Message = b""
        while message != "left":
            request, size = OpenStreamRequest(), 0
            while (message := self._outbox.get()) != "left":
                if isinstance(message, bytes):
                    request.news.values.append(message)
                    size += len(message)
                elif isinstance(message, int):
                    request.news.taken += message
                else:
                    request.news.closed = True
                if size >= _REQUEST_BYTES or self._outbox.empty():
                    break
            yield request

    def _listen(self, responses: Iterator[OpenStreamResponse]) -> None:
        try:
            for response in responses:
                self._hear(response)
        except Exception as error:
            ending: Exception | None = _broken("the way to the daemon is lost", error)
        else:
            ending = self._job_ending
        self._outbox.put("left")
        with self._changed:
            if isinstance(ending, ChanClosed) and not self._was_joined:
                ending = StreamBroken("the stream is broken: its job never took its end")
            self._end(ending or ChanClosed("the stream is closed"))

    def _hear(self, response: OpenStreamResponse) -> None:
        news = response.news
        with self._changed:
            self._was_joined |= response.joined
            self._window.release(news.taken)
            if self._ending is None:
                self._arrived.extend(news.values)
            if news.error:
                self._end(StreamBroken(f"the stream is broken: in its job, {news.error}"))
            elif news.closed:
                self._end(ChanClosed("the stream is closed"))
            else:
                self._announce()

    def _end(self, ending: Exception) -> None:
        self._ending = self._ending or ending
        self._announce()

    def _announce(self) -> None:
        self._changed.notify_all()
        for listener in self.listeners.copy():
            listener()


def timed_out(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"the stream was not ready within {timeout} s")


def _start(work: Callable[[T], None], argument: T) -> None:
    threading.Thread(target=work, args=(argument,), name="treadle-stream", daemon=True).start()


def _cancel(job: DaemonHandle) -> None:
    with contextlib.suppress(TreadleError):  # Then it has ended with its session.
        block_on(job.cancel(THREAD))


def _broken(why: str, cause: BaseException) -> StreamBroken:
    """The cause itself could pass for a clean close, or for a wait that has run out."""
    summary = f"{type(cause).__name__}: {cause}".partition("\n")[0]
    error = StreamBroken(f"the stream is broken: {why} ({summary})")
    error.__cause__ = cause
    return error


def _raise_anew(error: Exception) -> NoReturn:
    raise type(error)(*error.args) from error.__cause__
