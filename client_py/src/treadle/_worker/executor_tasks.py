"""An executor's tasks as they travel, and the code that runs them on a worker."""

import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from types import CoroutineType
from typing import Any

from treadle import _worker_state
from treadle._current import CURRENT, Current
from treadle._errors import TreadleError
from treadle._pickling import PLAIN, PYTHON_VERSION, Pickled, dump, identity, namespaces
from treadle._pickling.prepared import DEFAULTS, Settings
from treadle._pickling.snapshots import Snapshots

"""These cannot be changed, and load anywhere. So they need no pickle of their own."""

# Nothing tells a worker that an executor has ended, so it keeps those that it has used last.
_KEPT_EXECUTORS = 64
_KEPT_FUNCTIONS = 256

Task = tuple[int, Any]
"""The key of a function; and plain arguments, a pickled (args, kwargs), or in a list a pickled
chunk of args."""


class InitializerFailed(TreadleError):
    pass


def run_chunk(function: Callable[..., Any], calls: Iterable[Any]) -> list[Any]:
    """Gives what pickles as the list of their values."""
    take = Snapshots().take
    return [take(function(*args)) for args in calls]


class Seat:
    """What one executor has on one worker."""

    def __init__(self, executor: str) -> None:
        self._owner = f"{executor}/{threading.get_ident()}"
        self.namespaces: dict[object, dict[str, Any]] = {}
        self._functions: dict[int, Callable[..., Any]] = {}
        self.context = _worker_state.new_context()
        self.settings = DEFAULTS
        self.is_initialized = False
        self.failure = ""
        self.job: object = None

    def load(self, data: bytes, what: str, buffers: Sequence[Any] = ()) -> Any:
        active, owned = namespaces.ACTIVE.set(self.namespaces), identity.OWNER.set(self._owner)
        try:
            return Pickled(data, buffers, what, PYTHON_VERSION).load()
        finally:
            identity.OWNER.reset(owned)
            namespaces.ACTIVE.reset(active)

    def function(self, key: int, data: bytes, reusable: bool) -> Any:
        if (function := self._functions.get(key)) is None:
            function = self.load(data, "the function")
            if reusable:
                if len(self._functions) == _KEPT_FUNCTIONS:
                    self._functions.clear()
                self._functions[key] = function
        return function


class _Worker(threading.local):
    def __init__(self) -> None:
        # Apart, so that seats that are mere caches never displace an initializer's work.
        self.seats: dict[str, Seat] = {}
        self.initialized_seats: dict[str, Seat] = {}


_WORKER = _Worker()


async def _awaited(coroutine: Any, context: Context) -> Any:
    for variable, setting in context.items():
        variable.set(setting)
    value = await coroutine
    return value if type(value) in PLAIN else (dump(value, "the result"),)


class Runner:
    """The function of a map whose items are Tasks. What is not plain it pickles, in a tuple."""

    def __init__(
        self, executor: str, initializer: Any, functions: dict[int, Any], settings: Settings
    ) -> None:
        """Each function is its pickle, with whether a worker may use one copy for all its tasks."""
        self._executor = executor
        self._initializer = initializer
        self._functions = functions
        self.settings = settings

    def __call__(self, task: Task) -> Any:
        seat = self.seat()
        return seat.context.run(self._run, seat, CURRENT.get(), *task)

    def seat(self) -> Seat:
        """This worker's."""
        seats = _WORKER.seats if self._initializer is None else _WORKER.initialized_seats
        seat = seats.pop(self._executor, None) or Seat(self._executor)
        if len(seats) == _KEPT_EXECUTORS:
            del seats[next(iter(seats))]
        seats[self._executor] = seat
        return seat

    def prepare(self, seat: Seat) -> None:
        """In its context, before a task."""
        _worker_state.enter()
        if seat.settings != self.settings:
            self.settings.apply(seat.settings)
            seat.settings = self.settings
        if self._initializer is not None and not seat.is_initialized:
            try:
                initializer, arguments = seat.load(self._initializer, "the initializer")
                _worker_state.initialize(initializer, *arguments)
            except (Exception, SystemExit, KeyboardInterrupt):
                seat.failure = traceback.format_exc()
            seat.is_initialized = True
        if seat.failure:
            raise InitializerFailed(seat.failure)

    def _run(self, seat: Seat, job: Current | None, key: int, arguments: Any) -> Any:
        CURRENT.set(job)
        self.prepare(seat)
        function = seat.function(key, *self._functions[key])
        if type(arguments) is tuple:
            value = function(*arguments)
        elif type(arguments) is list:
            value = run_chunk(function, seat.load(arguments[0], "the arguments"))
        else:
            args, kwargs = seat.load(arguments, "the arguments")
            value = function(*args, **kwargs)
        if type(value) in PLAIN:
            return value
        if type(value) is CoroutineType:
            return _awaited(value, seat.context.copy())
        return (dump(value, "the result"),)
