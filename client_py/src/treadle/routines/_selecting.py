"""Waiting for the first of several operations."""

from typing import Any, NewType, TypeVar

from . import _native
from ._awaiting import perform
from ._channels import Chan, Receiver, Sender
from ._contexts import Context
from ._groups import ErrGroup, WaitGroup
from ._spawning import Handle
from ._timers import Timer

T = TypeVar("T")

Case = NewType("Case", tuple[Any, ...])
"""An operation for select. It may be used any number of times."""

_SOURCES = (Chan, Timer, Context, Handle, WaitGroup, ErrGroup)
_DEFAULT = (-1, None)


def recv_case(
    source: "Chan[Any] | Receiver[Any] | Timer | Context | Handle[Any] | WaitGroup | ErrGroup",
) -> Case:
    """Receives from a channel or timer. The others are ready once done, and give themselves."""
    if isinstance(source, _SOURCES):
        return (source,)  # type: ignore[return-value]
    if isinstance(source, Receiver):
        return Case((source._chan,))
    raise TypeError(f"cannot receive from a {type(source).__name__}")


def send_case(chan: Chan[T] | Sender[T], value: T) -> Case:
    """Sends, and gives None."""
    if isinstance(chan, Chan):
        return (chan, value)  # type: ignore[return-value]
    if isinstance(chan, Sender):
        return Case((chan._chan, chan._as_sent(value)))
    raise TypeError(f"cannot send to a {type(chan).__name__}")


def select(
    *cases: Case | None, timeout: float | None = None, default: bool = False
) -> tuple[int, Any]:
    """Performs exactly one case, and returns its index and value. None is never ready.

    Those that are ready are equally likely. With `default` it never waits, but returns (-1, None).
    It raises TimeoutError; or ChanClosed, whose `index` is that of the case.
    """
    return _native.select(cases, 0 if default else timeout) or _none_ready(default)


async def select_async(
    *cases: Case | None, timeout: float | None = None, default: bool = False
) -> tuple[int, Any]:
    """As `select`, for a coroutine."""
    return await perform(cases, 0 if default else timeout) or _none_ready(default)


def _none_ready(default: bool) -> tuple[int, Any]:
    if not default:
        raise TimeoutError("no case was ready in time")
    return _DEFAULT


class Select:
    """Cases for a loop that selects again and again."""

    __slots__ = ("_cases",)

    def __init__(self, *cases: Case | None) -> None:
        if not _native.IN_ENGINE:
            _native.refuse()
        self._cases = cases

    def select(self, timeout: float | None = None, *, default: bool = False) -> tuple[int, Any]:
        """As the function `select`, with these cases."""
        return _native.select(self._cases, 0 if default else timeout) or _none_ready(default)

    __call__ = select

    async def select_async(
        self, timeout: float | None = None, *, default: bool = False
    ) -> tuple[int, Any]:
        """The same, for a coroutine."""
        return await select_async(*self._cases, timeout=timeout, default=default)

    def __setitem__(self, index: int, case: Case | None) -> None:
        """Replaces a case. None leaves it out, and the others keep their indexes."""
        cases = list(self._cases)
        cases[index] = case
        self._cases = tuple(cases)

    def __bool__(self) -> bool:
        """Whether any case is left."""
        return any(self._cases)
