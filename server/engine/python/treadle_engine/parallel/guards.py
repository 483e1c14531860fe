"""Makes the standard library's classes safe across threads, by giving each object a lock."""

import functools
import inspect
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractContextManager
from typing import Any

from .futures import Waiter

type Guard = AbstractContextManager[object]


@types.coroutine
def under(guard: Guard, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, None, Any]:
    """Awaits the coroutine, holding the guard during each of its steps, but not its waits."""
    error: BaseException | None = None
    try:
        while True:
            with guard:
                yielded = coroutine.send(None) if error is None else coroutine.throw(error)
            try:
                error = yield yielded
            except BaseException as thrown:
                error = thrown
    except StopIteration as stop:
        return stop.value
    finally:
        error = None  # Its traceback holds this frame.


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    async def awaited(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await under(self._guard, method(self, *args, **kwargs))

    def called(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._guard:
            return method(self, *args, **kwargs)

    return functools.wraps(method)(awaited if inspect.iscoroutinefunction(method) else called)


def wrapping[C: type](wrap: Callable[[Any], object], names: str) -> Callable[[C], C]:
    """Replaces those methods of the class, which may be inherited."""

    def decorate(kind: C) -> C:
        for name in names.split():
            setattr(kind, name, wrap(getattr(kind, name)))
        return kind

    return decorate


def guarding[C: type](names: str) -> Callable[[C], C]:
    """Those methods of the class run under its objects' `_guard`."""
    return wrapping(_guarded, names)


class Monitor:
    """Comes before a class of asyncio.locks or asyncio.queues among the bases."""

    # For the objects that a class had before compat.install() changed its base.
    _guard: Guard = threading.RLock()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._guard = threading.RLock()
        super().__init__(*args, **kwargs)

    def _get_loop(self) -> object:
        """They ask their loop for nothing but waiters."""
        return _WAITERS


_WAITERS = types.SimpleNamespace(create_future=Waiter)
