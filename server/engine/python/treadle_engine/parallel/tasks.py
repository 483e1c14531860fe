"""Tasks, and the ways to start one."""

import asyncio
import concurrent.futures
import inspect
import itertools
import types
from asyncio import base_tasks
from collections.abc import Awaitable, Generator
from contextvars import Context
from typing import TYPE_CHECKING, Any, NoReturn

from . import native
from .futures import Future
from .running import get_running_loop

if TYPE_CHECKING:
    from .loop import Loop

_numbers = itertools.count(1)


class Task[T](Future[T], native.Task):
    """Its steps may run on any worker, but never two at once. None starts eagerly."""

    _name: str | None = None

    def __init__(
        self,
        coro: Any,
        *,
        loop: Loop | None = None,
        name: object = None,
        context: Context | None = None,
        eager_start: bool | None = None,
    ) -> None:
        if type(coro) is not types.CoroutineType and not asyncio.iscoroutine(coro):
            raise TypeError(f"a coroutine was expected, got {coro!r}")
        if name is not None:
            self._name = str(name)
        self._start(loop or get_running_loop(), coro, context)

    def get_name(self) -> str:
        return self._name or str(vars(self).setdefault("_name", f"Task-{next(_numbers)}"))

    def set_name(self, value: object) -> None:
        self._name = str(value)

    def set_result(self, result: T) -> NoReturn:
        raise RuntimeError("Task does not support set_result operation")

    def set_exception(self, exception: object) -> NoReturn:
        raise RuntimeError("Task does not support set_exception operation")

    def get_stack(self, *, limit: int | None = None) -> list[types.FrameType]:
        return base_tasks._task_get_stack(self, limit)  # type: ignore[arg-type]

    def print_stack(self, *, limit: int | None = None, file: Any = None) -> None:
        base_tasks._task_print_stack(self, limit, file)  # type: ignore[arg-type]

    _coro = property(native.Task.get_coro)
    _exception = property(lambda it: it.exception() if it._state_text() == "finished" else None)

    @property
    def _must_cancel(self) -> NoReturn:
        raise AttributeError(
            "treadle.asyncio does not support anyio, or httpx, which read the standard Task's "
            "insides; use them in a job that imports the standard asyncio"
        )

    _fut_waiter = _callbacks = _must_cancel

    def _proxy_for(self, yielded: Any) -> Future[None]:
        if not asyncio.isfuture(yielded):
            raise RuntimeError(f"Task got bad yield: {yielded!r}")
        if yielded is self:
            raise RuntimeError(f"Task cannot await on itself: {self!r}")
        if yielded.get_loop() is not self.get_loop():
            raise RuntimeError(f"Task {self!r} got Future {yielded!r} attached to a different loop")
        return _Proxy(yielded)

    def __repr__(self) -> str:
        function = getattr(self.get_coro(), "__qualname__", "?")
        return f"<Task {self._state_text()} name={self.get_name()!r} coro=<{function}()>>"


class _Proxy(Future[None]):
    """For one of the standard library's futures, which a library has made on this loop."""

    def __init__(self, future: Any) -> None:
        super().__init__(loop=future.get_loop())
        self._future = future
        future._asyncio_future_blocking = False
        future.add_done_callback(lambda _: self._try_set_result(None))

    def cancel(self, msg: object = None) -> bool:
        return bool(self._future.cancel(msg))


def create_task(coro: Any, **options: Any) -> Task[Any]:
    return get_running_loop().create_task(coro, **options)


def current_task(loop: Any = None) -> Any:
    return asyncio.tasks.current_task(loop or get_running_loop())


def all_tasks(loop: Loop | None = None) -> set[Task[Any]]:
    return {task for task in (loop or get_running_loop())._tasks() if not task.done()}


def ensure_future(coro_or_future: Any, *, loop: Loop | None = None) -> Future[Any]:
    given = coro_or_future
    if type(given) is not types.CoroutineType:
        if asyncio.isfuture(coro_or_future):
            if loop is not None and given.get_loop() is not loop:
                raise ValueError("The future belongs to a different loop")
            return given  # type: ignore[no-any-return]
        if not inspect.isawaitable(given):
            raise TypeError("An asyncio.Future, a coroutine or an awaitable is required")
        given = _await(given)
    return (loop or get_running_loop()).create_task(given)


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def run_coroutine_threadsafe(coro: Any, loop: Loop) -> concurrent.futures.Future[Any]:
    if not isinstance(loop, native.Loop):
        return asyncio.tasks.run_coroutine_threadsafe(coro, loop)
    task = loop.create_task(coro)
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def report(_: object) -> None:
        if task.cancelled():
            future.cancel()
        if not future.set_running_or_notify_cancel():
            return
        if (error := task.exception()) is None:
            future.set_result(task.result())
        else:
            future.set_exception(error)

    future.add_done_callback(lambda it: it.cancelled() and task.cancel())
    task.add_done_callback(report)
    return future


@types.coroutine
def _pass() -> Generator[None]:
    yield


async def sleep(delay: float, result: Any = None) -> Any:
    await (_pass() if delay <= 0 else get_running_loop()._alarm(delay))
    return result
