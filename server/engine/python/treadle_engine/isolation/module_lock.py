"""Lets one call or item at a time overwrite what a module holds, as in a plain loop.

Code claims its module's lock before it overwrites, and keeps it until its call or item ends.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import _treadle_engine
from treadle import TreadleError
from treadle._worker_state import INITIALIZING

from ..core.scope import current_scope
from .ownership import owns_process

_POLL_SECONDS = 0.001
_LONGEST_POLL_SECONDS = 0.02
_FAIR_AFTER_SECONDS = 0.05  # After that, nobody goes ahead of a waiter.
_STUCK_SECONDS = 10
_IDLE_CPU_SECONDS = 0.1  # In that time. A blocked thread may wake now and then.
# Code that is blocked in one of these waits for another process, not for a worker.
_OUTSIDE_WAITS = frozenset({"selectors", "socket", "ssl", "subprocess"})
_IS_PROCESS = bool(_treadle_engine.config().runtime)
_ALONE = "Keep that value in a local variable, or in treadle.current().local"
_SPREAD = "Keep that value in treadle.current().local, guard it with a lock, or use a runtime"
_REMEDY = _ALONE if _IS_PROCESS else _SPREAD


class _Holder(NamedTuple):
    scope: _treadle_engine.Scope
    position: int
    what: str
    thread: int
    cpu_clock: int
    may_lack_slot: bool
    """Whether it could have to wait for the slot of a worker that waits for it."""

    def holds(self) -> bool:
        return self.scope._position == self.position

    def cpu_seconds(self) -> float:
        with contextlib.suppress(OSError):  # Its thread has ended.
            return time.clock_gettime(self.cpu_clock)
        return 0

    def waits_outside(self) -> bool:
        frame = sys._current_frames().get(self.thread)
        return frame is not None and frame.f_globals.get("__name__") in _OUTSIDE_WAITS


class ModuleLock:
    """Thread-safe."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._holder: _Holder | None = None
        self._waiting: dict[object, float] = {}  # Since when each has, the first first.
        self._absent: dict[_Holder, bool] = {}  # Whether a peer of each has had the lock since.

    def claim(self, what: str) -> None:
        """`what` names the global that the caller is about to overwrite."""
        scope = current_scope()
        if scope is None or self._is_held_by(scope):
            return
        # Each worker's initializer writes the same, and must not hold it through the first call.
        if not INITIALIZING.get() and not owns_process() and not self._try_take(scope, what, None):
            self._wait(scope, what)

    def _is_held_by(self, scope: _treadle_engine.Scope | None) -> bool:
        holder = self._holder
        return holder is not None and holder.scope is scope and holder.holds()

    def _try_take(self, scope: _treadle_engine.Scope, what: str, ticket: object) -> bool:
        with self._mutex:
            if self._holder is not None and self._holder.holds():
                return self._holder.scope is scope
            first, since = next(iter(self._waiting.items()), (ticket, 0.0))
            if first is not ticket and time.monotonic() - since > _FAIR_AFTER_SECONDS:
                return False
            if (position := scope._position) is not None:
                thread = threading.get_ident()
                clock = time.pthread_getcpuclockid(thread)
                may_lack_slot = _IS_PROCESS or not _treadle_engine.is_on_worker()
                self._holder = _Holder(scope, position, what, thread, clock, may_lack_slot)
                _USED.add(self)
            for parent in self._absent:
                is_peer = scope._parent_id in ("", parent.scope._parent_id)
                self._absent[parent] |= is_peer and what == parent.what
            return True

    def _wait(self, scope: _treadle_engine.Scope, what: str) -> None:
        """It polls, since the end of an item must cost nothing."""
        ticket, since = object(), time.monotonic()
        seen, cpu_seconds = None, 0.0
        try:
            with self._mutex:
                self._waiting[ticket] = since
            scope._warn(f"its workers take turns, since its code overwrites {what}. {_REMEDY}")
            while not self._try_take(scope, what, ticket):
                is_first = next(iter(self._waiting.copy())) is ticket
                seconds = _POLL_SECONDS if is_first else _LONGEST_POLL_SECONDS
                _sleep_uncounted(seconds, self._holder)
                holder = self._holder
                if holder is None or (holder is seen and time.monotonic() < since + _STUCK_SECONDS):
                    continue
                is_idle = holder is seen and holder.cpu_seconds() - cpu_seconds < _IDLE_CPU_SECONDS
                if is_idle and not holder.waits_outside():
                    raise TreadleError(
                        f"this code would overwrite {what}, but job {holder.scope._job_id} has "
                        f"been blocked for {_STUCK_SECONDS} seconds in its turn at that module, "
                        f"and may be waiting for this. {_REMEDY}"
                    )
                seen, since, cpu_seconds = holder, time.monotonic(), holder.cpu_seconds()
        finally:
            with self._mutex:
                self._waiting.pop(ticket, None)

    @contextlib.contextmanager
    def _lent(self) -> Iterator[None]:
        with self._mutex:
            held, self._holder = self._holder, None
            assert held is not None
            self._absent[held] = False
        try:
            yield
        finally:
            with self._mutex:
                was_overwritten = self._absent.pop(held)
        self.claim(held.what)
        if was_overwritten:
            raise TreadleError(
                f"another call or item has overwritten {held.what} while this one waited for its "
                f"child. {_ALONE}"
            )


_USED: set[ModuleLock] = set()


@contextlib.contextmanager
def lent_to_children() -> Iterator[None]:
    """For a parent that waits, since its children may need the locks that it holds."""
    with contextlib.ExitStack() as locks:
        for lock in _USED.copy():
            if lock._is_held_by(current_scope()):
                locks.enter_context(lock._lent())
        yield


def _sleep_uncounted(seconds: float, holder: _Holder | None) -> None:
    """A wait for a turn is no part of an item's time."""
    start = time.monotonic()
    _treadle_engine.extend_deadline(seconds)
    if hasattr(_treadle_engine, "await_events"):  # It also frees the slot of a coroutine's thread.
        _treadle_engine.await_events(-1, seconds, None)
    elif not (holder and holder.may_lack_slot and _treadle_engine.await_socket(-1, seconds)):
        time.sleep(seconds)
    _treadle_engine.extend_deadline(time.monotonic() - start - seconds)
