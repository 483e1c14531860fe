"""How long a client waits for a daemon that is away or silent."""

import math
import time
from typing import NamedTuple

from treadle._errors import TreadleError, Unavailable

from . import time_limit

NO_REPLY = "it has not replied"
PAUSE = 0.05
"""Between tries, since a daemon that is stopping still answers for a moment."""
PROBE_STEPS = 10
"""A probe is awaited in so many steps, so that a pause of this process counts as one at most."""

_SHORTEST_SILENCE = 1.0
_SHORTEST_WAIT = 0.5


class Silence(Unavailable):
    """A call has been given up, since the daemon has not answered a probe."""

    def __init__(self, seconds: float) -> None:
        super().__init__(NO_REPLY)
        self.seconds = seconds

    def __reduce__(self) -> tuple[object, ...]:
        return Unavailable, (NO_REPLY,)


class Probing(NamedTuple):
    """A call may take any time, while the daemon answers the small calls made beside it."""

    interval: float
    patience: float

    @classmethod
    def within(cls, outage_limit: float, *, reconnects: bool) -> "Probing":
        """Where a new connection may help, half of the limit is left for that."""
        limit = min(max(outage_limit, _SHORTEST_SILENCE), 1e8)
        interval = min(limit / 6, 2.0)
        if reconnects:
            return cls(interval, min(max(limit / 3, _SHORTEST_SILENCE - interval), 10.0))
        return cls(interval, limit - interval)

    def silence(self) -> Silence:
        return Silence(self.interval + self.patience)


class Outages:
    """Times the outages that one call meets. Tries that fail in quick succession are one outage."""

    def __init__(self, address: str, limit: float, recovery: float) -> None:
        """An outage is over once a try has lasted for `recovery` seconds."""
        self._address = address
        self._limit = limit
        self._recovery = max(recovery, _SHORTEST_SILENCE)
        self._end = self._callers_end = self._resumed = -math.inf
        self._cause = NO_REPLY

    def begin(self, error: TreadleError | None) -> None:
        """The call has failed; or with None, it has not been tried."""
        silent = error.seconds if isinstance(error, Silence) else 0.0
        now = time.monotonic()
        if now - silent - self._resumed >= self._recovery:
            self._end = now + (self._limit - silent if silent else max(self._limit, _SHORTEST_WAIT))
            self._callers_end = now + time_limit.patience()
        if error is not None:
            self.note(error)

    def note(self, error: TreadleError) -> None:
        self._cause = str(error).rpartition("last error: ")[2]

    def next_wait(self, deadline: float | None) -> float:
        """How long to wait for the daemon now. Raises if it is time to give up."""
        now = time.monotonic()
        if deadline is not None and deadline <= now:
            raise TimeoutError from None
        if self._end <= now:
            raise self.error() from None
        if self._callers_end <= now:
            raise time_limit.overdue(self._address) from None
        end = min(self._end, self._callers_end, math.inf if deadline is None else deadline)
        return min(end - now, 3600)

    def resume(self) -> None:
        """The daemon has answered, and the call is about to be repeated."""
        self._resumed = time.monotonic()

    def error(self) -> Unavailable:
        return Unavailable(f"no daemon answers at {self._address} ({self._cause})")
