"""An executor's tasks. Whoever waits for one collects it; the I/O thread settles the rest."""

import _thread
import codecs
import contextlib
import functools
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError
from typing import Any, cast

from treadle._backends.daemon.server import Daemon
from treadle._backends.extension import Native, Task
from treadle._backends.lane.dispatcher import Dispatcher
from treadle._backends.lane.functions import Packed
from treadle._backends.lane.route import Route
from treadle._backends.options import JobOptions
from treadle._errors import TreadleError
from treadle._pickling.guards import guards_for
from treadle._rpc.session import Session
from treadle._rpc.time_limit import deadline_after, time_left
from treadle._worker.executor_tasks import run_chunk

from .batch_sender import BatchSender
from .batches import Batcher
from .outcomes import as_executor_error

_MAX_BATCH = 1000


class BareTask:
    """What `map` holds in place of a future, which would cost more than a small task."""

    _route: Route

    def _result(self, timeout: float | None = None) -> Any:
        """The extension's `result` calls it for all but a plain value."""
        route, deadline = self._route, deadline_after(timeout)
        if not route.caller.wait(self, timeout, None):
            raise TimeoutError
        dispatcher: Any = route.owner
        dispatcher.print_output(route)
        fate, content = route.native.outcome(self)
        if fate == "cancelled":
            raise CancelledError
        if isinstance(content, Future) and fate == "elsewhere":
            return content.result(time_left(deadline))
        try:
            return route.value_of(fate, content)
        except Exception as error:
            problem = as_executor_error(error, dispatcher.sender.on_broken)
        raise problem

    def cancel(self) -> bool:
        return self._route.caller.withdraw(self)


class _Condition(_thread.RLock):  # type: ignore[misc]
    """What a future needs of a `threading.Condition`, which would cost more than a small task."""

    _waiters: Any = ()

    def wait(self, timeout: float | None = None) -> bool:
        self._waiters = self._waiters or deque()
        return threading.Condition.wait(cast("Any", self), timeout)

    def notify_all(self) -> None:
        if self._waiters:
            threading.Condition.notify(cast("Any", self), len(self._waiters))


class TaskFuture(Future[Any]):
    _state, _result, _exception = "PENDING", None, None

    def __init__(self, task: Task) -> None:
        self._condition, self._waiters = cast("Any", _Condition()), []
        self._done_callbacks: list[object] = []
        self._task = task
        self._taking = threading.Lock()

    def result(self, timeout: float | None = None) -> Any:
        return super().result(timeout if self._task is None else self._collect(timeout))

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(self._collect(timeout))

    def running(self) -> bool:
        task = self._task
        return task is not None and not self.done() and task._route.caller.has_started(task)

    def cancel(self) -> bool:
        if (task := self._task) is not None and task.cancel():
            _deliver(task._route, task._route.native.number(task))
            return super().cancel()  # The I/O thread may be about to.
        return self.cancelled()

    def _collect(self, timeout: float | None) -> float | None:
        """Returns what is left of `timeout`. It leaves callbacks to the I/O thread."""
        if (task := self._task) is None or self._done_callbacks:
            return timeout
        route, deadline = task._route, None if timeout is None else deadline_after(timeout)
        if route.caller.wait(task, timeout, None):
            _deliver(route, route.native.number(task))
        return None if timeout is None else time_left(deadline)

    def _settle(self) -> None:
        if (task := self._task) is None:
            return None
        if isinstance(elsewhere := task._route.elsewhere(task), Future):
            return elsewhere.add_done_callback(lambda _: self._take(task))
        return self._take(task)

    def _take(self, task: Task) -> None:
        """Any number of threads may try. What Ctrl-C cuts short, the I/O thread does again."""
        with self._taking:
            if self._task is None:
                return
            try:  # noqa: SIM105
                self._set_outcome(task)
            except InvalidStateError:
                pass
            self._task = None

    def _set_outcome(self, task: Task) -> None:
        try:
            value = task.result()
        except BaseException as error:
            fate = task._route.native.fate(task)
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and fate != "failure" and not isinstance(error, Exception):
                raise
            if fate == "cancelled":
                super().cancel()
                self.set_running_or_notify_cancel()
            else:
                self.set_exception(error)
        else:
            self.set_result(value)


def _deliver(route: Route, number: int) -> None:
    if (future := route.watchers.get(number)) is not None:
        future._settle()
        route.watchers.pop(number, None)


class ExecutorDispatcher(Dispatcher):
    is_executor = True

    def __init__(
        self,
        daemon: Daemon,
        options: JobOptions,
        native: Native,
        batcher: Batcher,
        sender: BatchSender,
    ) -> None:
        super().__init__(daemon, options, native, _task_type(native.Task))
        self.id = batcher.id
        self.initializer, self._base_needs = batcher.initializer.data, batcher.initializer.needs
        self.sender = sender
        sender.on_close = self.shut_down
        sender.count_in_lanes = lambda: sum(it.count_unfinished() for it in self._routes.copy())
        self._batcher = batcher
        self._routes: weakref.WeakSet[Route] = weakref.WeakSet()
        self._printing = threading.RLock()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace")

    def future_for(self, function: Any, args: tuple[Any, ...], kwargs: Any) -> Future[Any] | None:
        if (task := self.quickly(function, args, kwargs)) is None:
            try:
                task = self.submit(function, args, kwargs)
            except TreadleError:
                return None  # The ordinary way gives its future the error.
            if task is None:
                return None
        route, number = task._route, self.native.number(task)
        future = route.watchers[number] = TaskFuture(task)
        if not route.caller.watch(task):
            _deliver(route, number)
        return future

    def tasks_for(
        self,
        function: Any,
        calls: Iterator[tuple[Any, ...]],
        otherwise: Callable[[tuple[Any, ...]], Future[Any]],
        *,
        in_chunks: bool,
    ) -> Iterator[Any]:
        """Each has a future's `result` and `cancel`. The function is pickled once for them all."""
        packed = None
        try:
            packed = self._learn(functools.partial(run_chunk, function) if in_chunks else function)
        except TreadleError:
            yield from map(otherwise, calls)
        crossing = packed and packed.function
        submit = self._route.submit if packed and self._route else None
        for call in calls:
            args = (call,) if in_chunks else call
            task = submit(crossing, args, None) if submit is self.quickly else None
            if task is None:
                try:
                    task = self.send(packed, args, None)
                except TreadleError:
                    task = None
                submit = task and task._route.submit
            made, task = [task or otherwise(call)], None  # It must not keep a value alive.
            yield made.pop()

    def shut_down(self, cancel: bool) -> None:
        self.close()
        for route in list(self._routes):
            route.caller.shut()
            route.caller.finish(cancel)

    def session(self) -> Session:
        return self.sender.session()

    def start_io_thread(self, route: Route) -> None:
        self.sender.hold()
        super().start_io_thread(route)

    def end_io_thread(self, thread: object) -> None:
        super().end_io_thread(thread)
        self.sender.release()

    def deliver_news(self, route: Route) -> bool:
        self.sender.note_settler()
        finished, has_output, is_armed = route.caller.take_news(False)
        if has_output:
            self.print_output(route)
        for number in finished:
            _deliver(route, number)
        return is_armed

    def print_output(self, route: Route) -> None:
        with self._printing:
            if (text := route.caller.take_output()) and sys.stdout is not None:
                with contextlib.suppress(OSError, ValueError):
                    print(self._decoder.decode(text), end="", flush=True)

    def divert(self, route: Route, tasks: list[Task]) -> None:
        for start in range(0, len(tasks), _MAX_BATCH):
            batch = tasks[start : start + _MAX_BATCH]
            calls = [(self.native.function(it)[:3], route.arguments_of(it)) for it in batch]
            futures: list[Future[Any]] = [Future() for _ in batch]
            self.sender.send(self._batcher.build_packed(calls, route.job), futures)
            for task, future in zip(batch, futures, strict=True):
                route.caller.divert(task, future)

    def _pickling(self) -> dict[str, Any]:
        return {"versions": self._batcher.versions}

    def _pack(self, function: Any, cache: object) -> tuple[Packed, list[Any] | None]:
        """As in a batch, a worker keeps its copy for as long as the pickle stays the same."""
        guards = guards_for(function, cache)
        reusable = isinstance(function, types.FunctionType | type) or guards is not None
        return self._functions.pack(function, reusable=reusable), guards

    def _replace_route(self, route: Route | None) -> None:
        super()._replace_route(route)
        if route is not None:
            self._routes.add(route)


@functools.cache
def _task_type(native_task: type) -> type:
    return type("BareTask", (native_task, BareTask), {"__slots__": (), "__module__": __name__})
