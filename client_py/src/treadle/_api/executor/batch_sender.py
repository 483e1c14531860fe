"""Feeds an executor's calls to the daemon, in batches.

A call that has been sent counts as running, and cannot be cancelled. So only as many are sent ahead
as the workers have lately finished in a few hundredths of a second.
"""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from treadle._backends.daemon.server import Daemon
from treadle._backends.submission import Submission
from treadle._rpc.session import Session

from .batches import Batcher, Call
from .outcomes import Batch

_MAX_BATCH = 1000
_MEMORY_SECONDS = 0.02


class BatchSender:
    """Thread-safe."""

    def __init__(self, daemon: Daemon, batcher: Batcher, on_end: Callable[[], None]) -> None:
        self._daemon = daemon
        self._batcher = batcher
        self._on_end = on_end
        self._session = daemon.connection.open_session()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._pending: deque[Call] = deque()
        self._sent = 0
        self._recent, self._recent_at = 0.0, 0.0  # A fading count of settled calls.
        self._settled_at = 0.0
        self._refused: list[Batch] = []
        self._closing = False
        self._holds = 0
        self._settlers = threading.local()
        self._session_lock = threading.Lock()
        self.on_close: Callable[[bool], None] = lambda cancel: None
        """Comes when no more calls are taken."""
        self.count_in_lanes: Callable[[], int] = lambda: 0
        self.queue = batcher.queue
        self._broken = ""
        self._thread = threading.Thread(target=self._run, name="treadle-executor", daemon=True)
        self._thread.start()
        daemon.task_holders.add(self)

    @property
    def session_id(self) -> int:
        return self._session.id

    @property
    def is_given_up(self) -> bool:
        return bool(self._broken)

    def count_unfinished(self) -> int:
        in_lanes = self.count_in_lanes()
        with self._lock:
            return in_lanes + self._sent + sum(not it.future.cancelled() for it in self._pending)

    def check_open(self) -> None:
        if self._broken:
            raise BrokenProcessPool(self._broken)
        if self._closing:
            raise RuntimeError("cannot schedule new futures after shutdown")
        self._daemon.connection.transport.check_usable()

    def add(self, call: Call) -> None:
        with self._lock:
            self.check_open()
            self._pending.append(call)
            if len(self._pending) == 1:
                self._changed.notify()

    def close(self, *, cancel: bool = False) -> None:
        """It ends once the calls that are left have."""
        self.on_close(cancel)
        with self._changed:
            self._closing = True
            dropped = [self._pending.popleft() for _ in range(len(self._pending) if cancel else 0)]
            self._changed.notify()
        for call in dropped:
            call.future.cancel()
            call.future.set_running_or_notify_cancel()

    def abort(self) -> None:
        """Also stops the calls that have been sent."""
        self._broken = "the executor's workers were terminated"
        self.close(cancel=True)
        self._session.close(BrokenProcessPool(self._broken))

    def join(self) -> None:
        """Does not wait in a future's callback, whose thread has the other calls to settle."""
        is_own = threading.current_thread() in (self._thread, self._session.thread)
        if not (is_own or vars(self._settlers)):
            self._thread.join()

    # For the calls that go through a lane.

    def note_settler(self) -> None:
        """The calling thread settles futures too."""
        self._settlers.is_one = True

    def hold(self) -> None:
        """It does not end before `release`."""
        with self._lock:
            self._holds += 1

    def release(self) -> None:
        with self._changed:
            self._holds -= 1
            self._changed.notify()

    def session(self) -> Session:
        with self._session_lock:
            if self._session.has_ended and not self._broken:
                self._session = self._daemon.connection.open_session()
            if self._broken:
                raise BrokenProcessPool(self._broken)
            return self._session

    def send(self, job: Submission, futures: "list[Future[Any]]") -> None:
        """A batch that has not come through `add`."""
        with self._lock:
            self._sent += len(futures)
        try:
            self._send_batch(self.session(), job, futures)
        except BaseException:
            self._on_settled(len(futures))
            raise

    def on_broken(self, traceback: str) -> Exception:
        self._broken = f"the executor's initializer failed:\n\n{traceback}"
        self.on_close(False)
        return BrokenProcessPool(self._broken)

    def _run(self) -> None:
        while (calls := self._next_calls()) is not None:
            live = [call for call in calls if call.future.set_running_or_notify_cancel()]
            alike = itertools.groupby(live, lambda call: call.function.state)
            unsettled = sum(self._send(list(batch)) for _, batch in alike)
            with self._lock:
                self._sent -= len(calls) - unsettled
            if unsettled < len(calls):
                self._send_refused()
            del calls, live, alike  # Their futures would keep values alive while it waits.
        self._session.close()
        self._on_end()

    def _next_calls(self) -> list[Call] | None:
        with self._changed:
            while True:
                window = self._daemon.info.workers + 1 + 2 * int(self._fade())
                count = min(window - self._sent, len(self._pending), _MAX_BATCH)
                # In a flood it waits for room for a fair batch.
                if count > 0 and count >= min(len(self._pending), window // 4, _MAX_BATCH):
                    self._sent += count
                    return [self._pending.popleft() for _ in range(count)]
                if self._closing and not (self._pending or self._sent or self._holds):
                    return None
                self._changed.wait()

    def _send(self, calls: list[Call]) -> int:
        """Returns how many of them `_on_settled` will hear of."""
        try:
            session = self.session()
            self._send_batch(session, self._batcher.build(calls), [it.future for it in calls])
            return len(calls)
        except BaseException as error:
            for call in calls:
                if not call.future.done():
                    call.future.set_exception(error)
            return 0

    def _send_batch(self, session: Session, job: Submission, futures: "list[Future[Any]]") -> None:
        job.seal([job.spec])
        listeners = self._on_settled, self.on_broken, self._on_no_room
        Batch(self._daemon, session, job, futures, *listeners).send()

    def _on_no_room(self, batch: Batch) -> bool:
        """The store may be full only of earlier tasks' values, which go as they are read."""
        with self._lock:
            if self._settled_at < batch.sent_at:
                is_last = self._sent == sum(it.size for it in (batch, *self._refused))
                self._refused += [] if is_last else [batch]
                return not is_last
        batch.send()
        return True

    def _send_refused(self) -> None:
        with self._lock:
            refused, self._refused = self._refused, []
        for batch in refused:
            try:
                batch.send()
            except Exception as error:  # The session has ended.
                batch.hear(error)

    def _fade(self) -> float:
        now = time.monotonic()
        self._recent *= math.exp((self._recent_at - now) / _MEMORY_SECONDS)
        self._recent_at = now
        return self._recent

    def _on_settled(self, count: int) -> None:
        with self._changed:
            self._sent -= count
            self._recent = self._fade() + count
            if count:
                self._settled_at = time.monotonic()
            self._changed.notify()
        if count:
            self._send_refused()
