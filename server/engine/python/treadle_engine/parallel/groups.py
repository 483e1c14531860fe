"""TaskGroup, whose members may end, fail and add others at the same time."""

import threading
from asyncio import taskgroups
from functools import partial
from typing import Any, Self

from .futures import Waiter
from .guards import guarding
from .running import get_running_loop
from .tasks import Task, current_task

_Standard: Any = taskgroups.TaskGroup


class _WithWaiters:
    def __init__(self, loop: object) -> None:
        self._loop = loop

    def create_future(self) -> Waiter:
        return Waiter()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)


@guarding("__aexit__ create_task _count_out")
class TaskGroup(_Standard):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._guard = threading.RLock()

    async def __aenter__(self) -> Self:
        loop = get_running_loop()
        await super().__aenter__()
        self._loop = _WithWaiters(loop)
        return self

    def create_task(self, coro: Any, **options: Any) -> Any:
        caller = current_task() if self._aborting else None
        if caller not in self._tasks or not caller._is_cancel_pending():  # type: ignore[union-attr]
            return super().create_task(coro, **options)
        # The caller cannot know yet that the group is shutting down.
        task = self._loop.create_task(coro, **options)
        task.cancel()
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: Task[Any]) -> None:
        if task.cancelled() or task.exception() is None:
            self._count_out(task)
        else:
            # A step of the parent sees the group open, or shutting down, throughout.
            self._parent_task._between_steps(partial(self._count_out, task))

    def _count_out(self, task: Task[Any]) -> None:
        super()._on_task_done(task)
