"""A select that a coroutine can await: a routine waits in its place."""

import contextlib
from typing import TYPE_CHECKING, Any

from treadle._errors import ChanClosed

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

    loop = asyncio.get_running_loop()
    stop: _native.Chan[None] = _native.Chan()
    errors: list[BaseException] = []
    ended = False

    def wait() -> None:
        nonlocal chosen, ended
        try:
            chosen = _native.select((*cases, (stop,)), timeout)
        except BaseException as error:
            errors.append(error)
        ended = True
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(wake)

    def wake() -> None:
        with contextlib.suppress(asyncio.InvalidStateError):
            waiter.set_result(None)

    waiter = loop.create_future()
    _native.spawn(_native.Handle, wait, (), {})
    cancellation = None
    while not ended:
        try:
            await waiter
        except asyncio.CancelledError as error:
            cancellation, waiter = error, loop.create_future()
        finally:
            if not ended:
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
    count_requests = getattr(task, "cancelling", int)  # Python 3.10 can take none back.
    requests = count_requests()

    def cancel_again() -> None:
        if not task.done() and count_requests() >= requests:
            if requests:
                task.uncancel()
            task.cancel(*cancellation.args[:1])

    # On a parallel loop, a callback could run while the task still does.
    getattr(task, "_between_steps", task.get_loop().call_soon)(cancel_again)
