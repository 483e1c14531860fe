"""A caller's `timeout`, as it bounds the wait for a daemon that is away or silent.

Some work may go on past that timeout, such as fetching the result of a job that has finished in
time. It does so only while the daemon answers; otherwise it raises TimeoutError.

    with TimeLimit(deadline):
        value = unpack(connection, payload)
"""

import math
import time
from contextvars import ContextVar

GRACE = 1.0
"""How long the daemon has to come back, or to answer a probe, once the limit has passed."""
CHECK_INTERVAL = 0.25
"""How long a reply may take from then on, before the daemon is probed."""

_LIMIT = ContextVar("treadle_time_limit", default=math.inf)


class TimeLimit:
    """A generator must not yield inside one, or it would hold for its caller too."""

    def __init__(self, deadline: float | None) -> None:
        self._deadline = math.inf if deadline is None else deadline

    def __enter__(self) -> None:
        self._outer = _LIMIT.get()
        _LIMIT.set(self._deadline)

    def __exit__(self, *exception: object) -> None:
        _LIMIT.set(self._outer)  # Not reset(): a coroutine may be collected in another context.


def is_set() -> bool:
    return _LIMIT.get() != math.inf


def until_probe() -> float:
    """How long a wait for a reply that begins now may last without one. It may be infinite."""
    return max(_LIMIT.get() - time.monotonic(), 0) + CHECK_INTERVAL


def patience() -> float:
    """How long an outage that begins now is waited out. It may be infinite."""
    return max(_LIMIT.get() - time.monotonic(), GRACE)


def overdue(address: str) -> TimeoutError:
    return TimeoutError(f"no daemon answers at {address}, and the timeout has passed")


def deadline_after(seconds: float | None) -> float | None:
    # gRPC takes a time too far ahead for one in the past.
    if seconds is None or seconds > 1e8:
        return None
    if math.isnan(seconds):
        raise ValueError("a timeout must be a number of seconds, not NaN")
    return time.monotonic() + seconds


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0.0)
