"""Time limits, which must not expire while their task is leaving them."""

import time
from asyncio import timeouts
from typing import Any

from .running import get_running_loop

_Standard: Any = timeouts.Timeout
_ENTERED = timeouts._State.ENTERED  # type: ignore[attr-defined]


class Timeout(_Standard):  # type: ignore[misc]
    def __aenter__(self) -> Any:
        get_running_loop()
        return super().__aenter__()

    def _on_timeout(self) -> None:
        self._task._between_steps(self._expire)

    def _expire(self) -> None:
        # It may have been left or put off since its timer rang.
        if self._state is _ENTERED and self._when is not None and self._when <= time.monotonic():
            super()._on_timeout()


def timeout(delay: float | None) -> Timeout:
    return Timeout(None if delay is None else time.monotonic() + delay)


def timeout_at(when: float | None) -> Timeout:
    return Timeout(when)
