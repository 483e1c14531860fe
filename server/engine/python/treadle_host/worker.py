"""A runtime's worker: a process with one thread, which runs code for one worker of an engine.

The engine first sends a Config. From then on it sends the name of a method of Worker with its
arguments, and gets any number of LOG messages, and then VALUE or FAILURE.
"""

import contextvars
import dataclasses
import faulthandler
import os
import signal
import sys
import threading
import time
import types
from collections.abc import Callable, Coroutine, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn, cast
from weakref import WeakValueDictionary

from treadle import TreadleError, _worker_state
from treadle._current import CURRENT, Current
from treadle._pickling import Pickled, code, dump, shared
from treadle._pickling.prepared import prepare
from treadle._worker.executor_tasks import Runner

from . import bundles, current, environment, failures, imports
from .launch import CRASH_OUTPUT_FD, SOCKET_FD
from .streams import JobText
from .switcher import Switcher

LOG, VALUE, FAILURE = range(3)
CANCEL_SIGNAL = signal.SIGRTMIN + 1
"""The job's context is done."""
INTERRUPT_SIGNAL = signal.SIGRTMIN + 2


class Config(NamedTuple):
    blob_folder: str


class _Context:
    is_done = False
    on_done: Callable[[], object] | None = None

    def done(self) -> bool:
        return self.is_done

    def wait(self, timeout: float | None = None) -> bool:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self.is_done and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.01))
        return self.is_done


@dataclasses.dataclass(frozen=True)
class _Current:
    id: str
    attempt: int
    index: int | None
    context: _Context
    _seed: str = ""
    _calls = 0


class Worker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.RLock()
        self._pid = os.getpid()
        self._switcher = Switcher()
        self._held: dict[int, Any] = {}
        # A job's context lasts while something is held for it.
        self._context = _worker_state.new_context()
        self._contexts: WeakValueDictionary[str, contextvars.Context] = WeakValueDictionary()
        self._holders: dict[int, contextvars.Context] = {}
        self._job = _Current("", 0, None, _Context())
        self._serving = self._interruptible = False
        self._failed_item: dict[str, Any] = {}
        self._last_error: BaseException | None = None

    def serve(self) -> None:
        signal.signal(CANCEL_SIGNAL, self._cancel)
        signal.signal(INTERRUPT_SIGNAL, self._interrupt)
        with self._switcher.for_all_jobs():
            sys.stdout = JobText(1, "<stdout>", self._log)
            sys.stderr = JobText(2, "<stderr>", self._log)
        imports.install(self._switcher.for_all_jobs)
        _worker_state.on_enter = self._switcher.switch_to
        self._connection.send((VALUE, environment.describe()))
        while True:
            try:
                job, method, arguments = self._connection.recv()
            except EOFError:
                return
            self._begin(*job)
            try:
                reply = VALUE, self._context.run(getattr(self, method), *arguments)
            except BaseException as error:
                self._last_error = error
                reply = FAILURE, failures.describe(_from_the_job(error), **self._failed_item)
            if os.getpid() != self._pid:  # The job has forked.
                os._exit(reply[0] == FAILURE)
            with self._sending:
                self._serving = False
                self._connection.send(reply)

    def _begin(self, job_id: str, attempt: int, index: int | None, seed: str) -> None:
        if (context := self._contexts.get(job_id)) is None:
            context = self._contexts[job_id] = _worker_state.new_context()
        self._context = context
        self._job = _Current(job_id, attempt, index, _Context(), seed)
        context.run(CURRENT.set, cast("Current", self._job))
        self._failed_item = {}
        self._serving = True

    def _log(self, text: bytes) -> bool:
        if os.getpid() != self._pid:
            return False
        with self._sending:
            if self._serving:
                self._connection.send((LOG, text))
            return self._serving

    def _cancel(self, *_: object) -> None:
        context = self._job.context
        was_done, context.is_done = context.is_done, True
        if context.on_done is not None and not was_done:
            context.on_done()

    def _interrupt(self, *_: object) -> None:
        self._job.context.is_done = True
        if self._interruptible:
            raise failures.Interrupted

    def enter_bundle(self, folder: str) -> None:
        _worker_state.enter()
        with self._switcher.for_all_jobs():
            bundles.activate(folder)

    def hold(self, key: int, pickled: Pickled, forget: Sequence[int]) -> None:
        for each in forget:
            self._held.pop(each, None)
            self._holders.pop(each, None)
        _worker_state.enter()
        loaded = pickled.load()
        self._held[key] = self._interruptibly(prepare, loaded)
        self._holders[key] = self._context

    def call(self, function: int, arguments: int) -> bytes:
        self._contexts.pop(self._job.id)  # Its next attempt starts afresh.
        args, kwargs = self._held.pop(arguments)
        return self._run(self._held.pop(function), args, kwargs)

    def apply(self, function: int, item: object) -> bytes:
        self._failed_item = {"index": self._job.index, "item": item}
        return self._run(self._held[function], (item,), {})

    def apply_to_held(self, function: int, block: int, offset: int) -> bytes:
        return self.apply(function, self._held[block][offset])

    def show_item(self, block: int, offset: int) -> tuple[str, bytes | None]:
        item = self._held[block][offset]
        return failures.brief(item), failures.dump_or_none(item)

    def last_error_is(self, classes: Pickled) -> bool:
        return isinstance(self._last_error, classes.load())

    def _run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        self._last_error = None
        if type(function) is not Runner:  # Its tasks have their executor's state.
            _worker_state.enter()
        value = self._interruptibly(function, *args, **kwargs)
        if isinstance(value, types.CoroutineType):
            value = self._interruptibly(_await, value, self._job.context)
        return dump(value, "the result")

    def _interruptibly(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self._interruptible = True
            return function(*args, **kwargs)
        finally:
            self._interruptible = False


def _await(coroutine: Coroutine[Any, Any, Any], context: _Context) -> Any:
    import asyncio

    async def main() -> tuple[Any, BaseException | None]:
        task: Any = asyncio.current_task()
        context.on_done = lambda: task.get_loop().call_soon_threadsafe(task.cancel)
        try:
            return await coroutine, None
        except BaseException as error:
            return None, error  # So that no frame of asyncio's is in its traceback.
        finally:
            context.on_done = None

    value, error = asyncio.run(main())
    if error is not None:
        raise error
    return value


def _from_the_job(error: BaseException) -> BaseException:
    """Without this module's frames, which an engine's tracebacks do not have either."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return BaseException.with_traceback(error, frames)


def _no_client(_: object) -> NoReturn:
    raise TreadleError("a job in a runtime cannot submit jobs; one in the engine can")


def main() -> None:
    connection = Connection(SOCKET_FD)
    config: Config = connection.recv()
    shared.blob_folder = config.blob_folder
    current.add_properties(_Current, _no_client)
    del sys.argv[1:]
    for descriptor in (SOCKET_FD, CRASH_OUTPUT_FD):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(CRASH_OUTPUT_FD, all_threads=False)
    code.show_lines = True
    Worker(connection).serve()
