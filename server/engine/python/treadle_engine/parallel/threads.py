"""Blocking calls, on threads apart from the workers."""

import concurrent.futures
import contextvars
import functools
from collections.abc import Callable
from typing import Any

from ..core.scope import current_scope
from ..fibers.cooperation.helpers import Helpers
from .running import get_running_loop

_threads = Helpers(limit=1024)


class ElasticPool(concurrent.futures.Executor):
    """One loop's calls, on threads that all the engine's loops share."""

    def __init__(self) -> None:
        self.unfinished: set[concurrent.futures.Future[Any]] = set()
        if (scope := current_scope()) and (resources := scope._resources()):
            resources.threads.add(self)

    def submit(
        self, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[Any]:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        context = contextvars.copy_context()

        def work() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                settle = functools.partial(
                    future.set_result, context.run(function, *args, **kwargs)
                )
            except BaseException as error:
                settle = functools.partial(future.set_exception, error)
            self.unfinished.discard(future)
            settle()

        self.unfinished.add(future)
        future.add_done_callback(self.unfinished.discard)
        _threads.start(work)
        return future

    def is_alive(self) -> bool:
        """To its job it is a thread, which must not be left running."""
        return bool(self.unfinished)


async def to_thread(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call = functools.partial(contextvars.copy_context().run, func, *args, **kwargs)
    return await get_running_loop().run_in_executor(None, call)
