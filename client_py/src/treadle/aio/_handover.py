"""Takes a coroutine's arguments when it is called, since they may change before it runs."""

import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Rest = Callable[[], Awaitable[T]]


def at_the_call(
    begin: Callable[P, Rest[T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """`begin` runs at once, and returns the rest. What either raises comes from the `await`."""

    async def finish(rest: Rest[T] | Exception) -> T:
        if isinstance(rest, Exception):
            raise rest
        return await rest()

    finish.__qualname__ = begin.__qualname__  # For the warning that it was never awaited.

    @functools.wraps(begin)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        try:
            return finish(begin(*args, **kwargs))
        except Exception as error:
            return finish(error)

    return call
