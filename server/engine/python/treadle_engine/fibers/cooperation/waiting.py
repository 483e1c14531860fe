"""What the replacements of built-in functions are made of."""

import time
from collections.abc import Callable
from typing import Any

from treadle.routines._native import intercept, pause

type Original = Callable[..., Any]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.02


def replaces[F: Original](*builtins: object) -> Callable[[F], F]:
    """In a routine, the function is called in their place, with the original put first."""

    def install(replacement: F) -> F:
        for builtin in builtins:
            intercept(builtin, replacement, False)
        return replacement

    return install


def deadline_in(seconds: float | None) -> float | None:
    return None if seconds is None else time.monotonic() + seconds


def left_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0.0)


def look_until(is_over: Callable[[], object], timeout: float | None) -> bool:
    """For what nothing announces. Returns whether it was over in time."""
    deadline, seconds = deadline_in(timeout), _FIRST_PAUSE
    while not is_over():
        if (left := left_until(deadline)) == 0:
            return False
        pause(min(seconds, left or seconds))
        seconds = min(2 * seconds, _LONGEST_PAUSE)
    return True
