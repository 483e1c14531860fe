"""Lets one call or item at a time overwrite what modules hold, as in a plain loop.

Code claims the lock before it overwrites, and keeps it until its call or item ends. There is one
for the engine, since a lock for each module could be taken in two orders.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from treadle import TreadleError
from treadle._worker_state import INITIALIZING

from .._native import Scope
from ..scope import current_scope
from .rights import owns_process

_POLL_SECONDS = 0.001
_LONGEST_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 0.05  # After that, nobody goes ahead of a waiter.
_STUCK_SECONDS = 10
_REMEDY = "Keep that value in treadle.current().local, guard it with a lock, or use a runtime"


class _Holder(NamedTuple):
    scope: Scope
    position: int
    what: str
    cpu_clock: int

    def holds(self) -> bool:
        return self.scope._position == self.position

    def cpu_seconds(self) -> float | None:
        with contextlib.suppress(OSError):  # Its thread has ended.
            return time.clock_gettime(self.cpu_clock)
        return None


_MUTEX = threading.Lock()
_holder: _Holder | None = None
_waiting: dict[object, float] = {}
"""Since when each has waited, the first first."""


def claim(what: str) -> None:
    """`what` names the global that the caller is about to overwrite."""
    scope, holder = current_scope(), _holder
    if scope is None or (holder is not None and holder.scope is scope and holder.holds()):
        return
    # Each worker's initializer writes the same, and must not hold the lock through its first call.
    if not INITIALIZING.get() and not owns_process() and not _try_take(scope, what, None):
        _wait(scope, what)


def _try_take(scope: Scope, what: str, ticket: object) -> bool:
    global _holder
    with _MUTEX:
        if _holder is not None and _holder.holds():
            return _holder.scope is scope
        first, since = next(iter(_waiting.items()), (ticket, 0.0))
        if first is not ticket and time.monotonic() - since > _PATIENCE_SECONDS:
            return False
        if (position := scope._position) is not None:
            clock = time.pthread_getcpuclockid(threading.get_ident())
            _holder = _Holder(scope, position, what, clock)
        return True


def _wait(scope: Scope, what: str) -> None:
    """It polls, since the end of an item must cost nothing."""
    ticket, since = object(), time.monotonic()
    seen: tuple[_Holder | None, float | None] = (None, None)
    try:
        with _MUTEX:
            _waiting[ticket] = since
        scope._warn(f"its workers take turns, since its code overwrites {what}. {_REMEDY}")
        while not _try_take(scope, what, ticket):
            is_first = next(iter(_waiting.copy())) is ticket
            time.sleep(_POLL_SECONDS if is_first else _LONGEST_POLL_SECONDS)
            if (now := (holder := _holder, holder and holder.cpu_seconds())) != seen:
                seen, since = now, time.monotonic()
            elif holder is not None and time.monotonic() - since > _STUCK_SECONDS:
                raise TreadleError(
                    f"this code would overwrite {what}, but other code that has overwritten "
                    f"{holder.what} has been blocked for {_STUCK_SECONDS} seconds, and may be "
                    f"waiting for this. {_REMEDY}"
                )
    finally:
        with _MUTEX:
            _waiting.pop(ticket, None)


@contextlib.contextmanager
def released() -> Iterator[None]:
    """For a parent that waits, since its children may need the lock."""
    global _holder
    with _MUTEX:
        held = _holder if _holder and _holder.scope is current_scope() and _holder.holds() else None
        if held is not None:
            _holder = None
    yield
    if held is not None:
        claim(held.what)
