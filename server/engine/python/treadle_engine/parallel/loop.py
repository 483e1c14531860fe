"""The parallel event loop, from its start to its end."""

import asyncio
import concurrent.futures
import contextlib
import sys
import time
import weakref
from asyncio import events
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any, NoReturn

from treadle import routines
from treadle._current import CURRENT, current
from treadle_host.failures import Interrupted

from ..coroutines.cancellation import Cancellation
from . import native
from .futures import Future, wrap_future
from .network import NetworkLoop
from .tasks import Task, all_tasks
from .threads import ElasticPool
from .waiting import gather, wait
from .watcher import Watcher

type Callback = Callable[..., object]

# Tasks that are running while the loop ends may start more, and so may those.
_ROUNDS_OF_CANCELLING = 8
_FIRST_PAUSE, _LONGEST_PAUSE = 0.00001, 0.01
_swap_current_task = asyncio.tasks._swap_current_task  # type: ignore[attr-defined]


class Handle(native.Handle):
    """What the loop's `call_*` give. A callback that has started is not stopped by cancel()."""


def _unsupported(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(f"treadle.asyncio does not support loop.{name}(): {advice}")

    return refuse


class Loop(native.Loop, NetworkLoop):
    """It runs from when it is made, on the job's fibers. Any thread may call any method."""

    _closed = True
    _debug = False
    _current_handle = _exception_handler = _task_factory = _default_executor = None
    slow_callback_duration = 0.1

    def __init__(self) -> None:
        self._variables = copy_context()
        self._watcher = Watcher(self)
        self._asyncgens: weakref.WeakSet[Any] = weakref.WeakSet()
        self._asyncgens_shutdown_called = False
        self._transports: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._unix_server_sockets: dict[object, int] = {}
        self._aborted: routines.Chan[None] = routines.Chan(1)
        self._abort_error: BaseException | None = None
        self._pool = ElasticPool()
        self._open(self._enter)
        self._closed = False

    def create_task(self, coro: Any, **options: Any) -> Task[Any]:
        if self._closed:
            raise RuntimeError("Event loop is closed")
        if self._task_factory is not None:
            return self._task_factory(self, coro, **options)
        return Task(coro, loop=self, **options)

    def call_soon(
        self, callback: Callback, *args: object, context: Context | None = None
    ) -> native.Handle:
        self._check_closed()
        return self._schedule(None, (callback, *args), context)

    call_soon_threadsafe = call_soon

    def call_later(
        self, delay: float, callback: Callback, *args: object, context: Context | None = None
    ) -> native.Handle:
        return self.call_at(time.monotonic() + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Callback, *args: object, context: Context | None = None
    ) -> native.Handle:
        self._check_closed()
        return self._schedule(when + 0.0, (callback, *args), context)

    def run_in_executor(
        self, executor: concurrent.futures.Executor | None, func: Callback, *args: object
    ) -> Any:
        self._check_closed()
        chosen: Any = executor or self._default_executor or self._pool
        return wrap_future(chosen.submit(func, *args), loop=self)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """It goes to this job's log, also from a collection that another job has set off."""
        self._variables.copy().run(super().call_exception_handler, context)

    def is_running(self) -> bool:
        return not self._closed

    def set_debug(self, enabled: bool) -> None:
        if enabled:
            _unsupported("set_debug", "use the standard asyncio to debug")()

    def adopt(self, coroutine: object, running: asyncio.Task[Any]) -> Task[Any]:
        """Takes over the coroutine of a standard task, in the middle of its step."""
        task: Task[Any] = Task.__new__(Task)
        task._start(self, coroutine, running.get_context(), True)
        self._enter()
        _swap_current_task(self, task)
        return task

    def finish_adoption(
        self, task: Task[Any], yielded: object, error: Any, running: asyncio.Task[Any]
    ) -> None:
        """That step has ended."""
        _swap_current_task(self, running)
        events._set_running_loop(running.get_loop())
        task._end_step(yielded, error)

    def run_to_end(
        self, main: Task[Any], cancellation: Cancellation
    ) -> tuple[Any, BaseException | None]:
        """Waits for the task, ends as asyncio.run() does, and gives its value or exception."""
        try:
            error = self._wait_for(main, cancellation)
            if all_tasks(self) or self._asyncgens or self._pool.unfinished:
                self._wait_for(Task(self._shut_down(), loop=self), cancellation)
            if error is not None:
                return None, error
            # Callbacks that came before the end may still be running on other workers.
            ended, pause = time.monotonic(), _FIRST_PAUSE
            while self._has_step_from(ended):
                cancellation.wait(timeout=(pause := min(2 * pause, _LONGEST_PAUSE)))
            if main.cancelled():
                return None, main._make_cancelled_error()
            return (None, error) if (error := main.exception()) else (main.result(), None)
        finally:
            self._end()

    def _end(self) -> None:
        self._closed = True
        self._close()
        self._watcher.close()
        if self._default_executor is not None:
            self._default_executor.shutdown()

    def _wait_for(self, task: Task[Any], cancellation: Cancellation) -> BaseException | None:
        """Returns early with the SystemExit of any task or callback."""
        ended: routines.Chan[None] = routines.Chan()
        task.add_done_callback(lambda _: ended.close())
        with contextlib.suppress(routines.ChanClosed):
            while not cancellation.wait(ended, self._aborted):
                pass
            return self._abort_error
        return None

    async def _shut_down(self) -> None:
        me = asyncio.tasks.current_task()
        for _ in range(_ROUNDS_OF_CANCELLING):
            if not (others := all_tasks(self) - {me}):
                break
            for task in others:
                task.cancel()
            await wait(others)
        closing = [generator.aclose() for generator in self._asyncgens.copy()]
        for error in await gather(*closing, return_exceptions=True):
            if isinstance(error, Exception):
                message = "an asynchronous generator failed while it was being closed"
                self.call_exception_handler({"message": message, "exception": error})
        await gather(*map(wrap_future, self._pool.unfinished.copy()), return_exceptions=True)

    def _enter(self) -> None:
        CURRENT.set(self._variables.get(CURRENT))
        events._set_running_loop(self)
        sys.set_asyncgen_hooks(self._asyncgen_firstiter_hook, self._asyncgen_finalizer_hook)

    def _abort(self, error: BaseException) -> None:
        self._abort_error = error
        self._aborted.try_send(None)

    def _report_callback(self, callback: object, error: BaseException) -> None:
        if isinstance(error, SystemExit | KeyboardInterrupt):
            self._abort(error)
        elif not isinstance(error, Interrupted):
            message = f"Exception in callback {getattr(callback, '__qualname__', callback)}"
            self.call_exception_handler({"message": message, "exception": error})


for _names, _advice in {
    "run_forever run_until_complete stop close": "it runs for as long as run(), or the job",
    "shutdown_asyncgens shutdown_default_executor": "it does that itself when it ends",
    "add_signal_handler remove_signal_handler": "the process runs other jobs too",
    "subprocess_exec subprocess_shell": "await to_thread(subprocess.run, ...)",
    "connect_read_pipe connect_write_pipe": "use add_reader() or add_writer()",
    "create_datagram_endpoint": "use sock_recvfrom() and sock_sendto()",
    "sendfile sock_sendfile": "read the file and write it",
}.items():
    for _name in _names.split():
        setattr(Loop, _name, _unsupported(_name, _advice))

native.set_kinds(Future, Handle, asyncio.CancelledError, asyncio.InvalidStateError)


def run(main: Any, *, debug: bool | None = None) -> Any:
    """Runs the coroutine on a new parallel loop. The calling worker is free meanwhile."""
    if events._get_running_loop() is not None:
        raise RuntimeError("asyncio.run() cannot be called from a running event loop")
    context: Any = current().context
    loop = Loop()
    try:
        loop.set_debug(bool(debug))
        task: Task[Any] = Task(main, loop=loop)
    except BaseException:
        loop._end()
        raise
    cancellation = Cancellation(context, task.cancel)
    value, error = loop.run_to_end(task, cancellation)
    if cancellation.has_cancelled and task.cancelled():
        raise Interrupted from None
    if error is not None:
        raise error
    return value
