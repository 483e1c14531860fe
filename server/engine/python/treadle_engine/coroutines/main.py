"""The job's own coroutine, which moves to a parallel loop if it asks for one."""

import asyncio
import types
from collections.abc import Coroutine, Generator
from typing import TYPE_CHECKING, Any

from treadle.routines import Context, go
from treadle_host.failures import Interrupted

from .cancellation import Cancellation
from .loop import JobLoop

if TYPE_CHECKING:
    from ..parallel.loop import Loop
    from ..parallel.tasks import Task

type Body = Coroutine[Any, Any, Any]


class _MainLoop(JobLoop):
    def __init__(self, body: Body, context: Context) -> None:
        self._cancellation = Cancellation(context, self._cancel)
        super().__init__(self._cancellation)
        self._body = body
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._moved: Task[Any] | None = None
        self._main = self.create_task(self._drive())

    def run_to_end(self) -> tuple[Any, BaseException | None]:
        """Gives the coroutine's value, or its exception."""
        try:
            try:
                self.run_until_complete(self._main)
            finally:
                if self._moved is None:
                    self.shut_down()
                self.close()
            if self._moved is not None:
                return self._moved.get_loop().run_to_end(self._moved, self._cancellation)
        except BaseException as error:
            self.close()
            return None, error
        outcome, self._outcome = self._outcome, None
        return outcome or (None, Interrupted())

    def move_to_parallel_loop(self) -> Loop | None:
        """Moves the running task to a new loop, unless something would be left behind."""
        from ..parallel.loop import Loop

        if asyncio.current_task() is not self._main or self.has_pending_work():
            return None
        if len(self.unfinished_tasks()) > 1 or self.needs_executors():
            return None
        loop = Loop()
        self._moved = loop.adopt(self._body, self._main)
        return loop

    def _cancel(self) -> None:
        (self._moved or self._main).cancel()

    async def _drive(self) -> None:
        await self._steps()

    @types.coroutine
    def _steps(self) -> Generator[Any]:
        resume, given = self._body.send, None
        while True:
            try:
                yielded, error = resume(given), None
            except BaseException as raised:
                frames = raised.__traceback__
                yielded, error = None, raised.with_traceback(frames and frames.tb_next)
            if self._moved is not None:
                self._moved.get_loop().finish_adoption(self._moved, yielded, error, self._main)
                return
            if error is not None:
                returned = type(error) is StopIteration
                self._outcome = (error.value, None) if returned else (None, error)  # type: ignore[attr-defined]
                return
            try:
                resume, given = self._body.send, (yield yielded)
            except GeneratorExit:
                raise
            except BaseException as thrown:
                resume, given = self._body.throw, thrown.with_traceback(None)


def run_coroutine(body: Body, context: Context) -> tuple[Any, BaseException | None]:
    """Gives its value or its exception. It is cancelled when `context` ends. Only for a routine."""
    return _MainLoop(body, context).run_to_end()


def await_here(body: Body) -> tuple[Any, BaseException | None]:
    """The same, for a worker."""
    with Context() as context:
        cancellation = Cancellation(context, context.cancel)
        routine = go(run_coroutine, body, context)
        while not cancellation.wait(routine):
            pass
        return (None, Interrupted()) if cancellation.has_cancelled else routine.result()
