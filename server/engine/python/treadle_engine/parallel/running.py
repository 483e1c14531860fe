"""Finds the parallel loop of the running code."""

from asyncio import _get_running_loop
from typing import TYPE_CHECKING

from . import native

if TYPE_CHECKING:
    from .loop import Loop


def get_running_loop() -> Loop:
    """If the job's own coroutine is still on its standard loop, that moves now."""
    loop: object = _get_running_loop()
    if isinstance(loop, native.Loop):
        return loop  # type: ignore[return-value]
    if loop is None:
        raise RuntimeError("no running event loop")
    moved: Loop | None = getattr(loop, "move_to_parallel_loop", lambda: None)()
    if moved is None:
        raise RuntimeError(
            "treadle.asyncio cannot be used on a standard event loop that has other tasks, timers, "
            "calls or connections: use it first in the job's coroutine, or through its run()"
        )
    return moved
