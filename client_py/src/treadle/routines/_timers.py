"""Times, as channels."""

from . import _native
from ._channels import AsyncReceiving


class Timer(_native.Timer, AsyncReceiving[float]):
    """Gives one value after `seconds`: the time.monotonic() at which that was due.

    With `repeat`, it gives one in each such period, and drops those that nobody took in time.
    """

    __slots__ = ("_repeat",)

    def __init__(self, seconds: float, *, repeat: bool = False) -> None:
        self._repeat = bool(repeat)
        self.reset(seconds)

    def reset(self, seconds: float) -> bool:
        """Starts it afresh, with no value waiting. Returns whether it had one still to give."""
        if seconds is None:
            raise TypeError("a timer needs a number of seconds, not None")
        if self._repeat and seconds <= 0:
            raise ValueError(f"a period must be more than 0 seconds, not {seconds}")
        return self._set(seconds, self._repeat)

    def stop(self) -> bool:
        """Returns whether it had a value still to give."""
        return self._set(None, False)

    def recv(self, timeout: float | None = None) -> float:
        """Waits for its value, or raises TimeoutError."""
        chosen: tuple[int, float] | None = _native.select(((self,),), timeout)
        if chosen is None:
            raise TimeoutError("the timer did not fire in time")
        return chosen[1]

    def try_recv(self) -> tuple[float | None, bool]:
        """Its value and True; or None and False, if that is not due."""
        chosen = _native.select(((self,),), 0)
        return (None, False) if chosen is None else (chosen[1], True)

    def __iter__(self) -> "Timer":
        return self

    def __next__(self) -> float:
        return self.recv()


def after(seconds: float) -> Timer:
    """A timer that gives one value after `seconds`."""
    return Timer(seconds)


def tick(seconds: float) -> Timer:
    """A timer that gives a value every `seconds`."""
    return Timer(seconds, repeat=True)
