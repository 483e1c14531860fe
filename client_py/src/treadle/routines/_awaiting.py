"""A select that a coroutine can await: a routine waits in its place."""

import contextlib
from typing import TYPE_CHECKING, Any

from .._errors import ChanClosed
from . import _native

if TYPE_CHECKING:
    from asyncio import CancelledError

Cases = tuple[tuple[Any, ...] | None, ...]


async def perform(cases: Cases, timeout: float | None) -> tuple[int, Any] | None:
    """As _native.select. If it raises CancelledError, no case has happened."""
    chosen = _native.select(cases, 0)
    if chosen is not None or (timeout is not None and timeout <= 0):
        return chosen

    import asyncio

    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    stop: _native.Chan[None] = _native.Chan()
    errors: list[BaseException] = []

    def wait() -> None:
        nonlocal chosen
        try:
            chosen = _native.select((*cases, (stop,)), timeout)
        except BaseException as error:
            errors.append(error)
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(ended.set)

    _native.spawn(_native.Handle, wait, (), {})
    cancellation = None
    while not ended.is_set():
        try:
            await ended.wait()
        except asyncio.CancelledError as error:
            cancellation = error
        finally:
            if not ended.is_set():
                stop.close()
    if cancellation is not None:
        if chosen is None and (not errors or isinstance(errors[0], ChanClosed)):
            raise cancellation
        _put_off(cancellation)
    if errors:
        raise errors.pop()
    return chosen


def _put_off(cancellation: "CancelledError") -> None:
    """Until the task's next wait, unless the task has ended by then, or taken it back."""
    import asyncio

    task: Any = asyncio.current_task()
    requests = task.cancelling()

    def cancel_again() -> None:
        if not task.done() and task.cancelling() >= requests:
            task.uncancel()
            task.cancel(*cancellation.args[:1])

    task.get_loop().call_soon(cancel_again)
