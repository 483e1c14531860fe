"""An executor's tasks as they travel, and the code that runs them on a worker."""

import threading
import traceback
from collections.abc import Callable
from typing import Any

from .._errors import TreadleError
from .._pickling import PYTHON_VERSION, Pickled, dump, identity, namespaces

PLAIN = frozenset([type(None), bool, int, float, str, bytes])
"""These cannot be changed, and load anywhere. So they need no pickle of their own."""

# Nothing tells a worker that an executor has ended, so it keeps those that it has used last.
_KEPT_EXECUTORS = 64
_KEPT_FUNCTIONS = 256

Task = tuple[int, Any]
"""The key of a function; and plain arguments, a pickled (args, kwargs), or in a list a pickled
chunk of args."""


class InitializerFailed(TreadleError):
    pass


class _Seat:
    """What one executor has on one worker."""

    def __init__(self, executor: str) -> None:
        self._owner = f"{executor}/{threading.get_ident()}"
        self.namespaces: dict[object, dict[str, Any]] = {}
        self.functions: dict[int, Callable[..., Any]] = {}
        self.failure = ""

    def load(self, data: bytes, what: str) -> Any:
        namespaces.ACTIVE.set(self.namespaces)
        owned = identity.OWNER.set(self._owner)
        try:
            return Pickled(data, (), what, PYTHON_VERSION).load()
        finally:
            identity.OWNER.reset(owned)


class _Worker(threading.local):
    def __init__(self) -> None:
        # Apart, so that seats that are mere caches never displace an initializer's work.
        self.seats: dict[str, _Seat] = {}
        self.initialized_seats: dict[str, _Seat] = {}


_WORKER = _Worker()


class Runner:
    """The function of a map whose items are Tasks. What is not plain it pickles, in a tuple."""

    def __init__(self, executor: str, initializer: Any, functions: dict[int, Any]) -> None:
        """Each function is its pickle, with whether a worker may use one copy for all its tasks."""
        self._executor = executor
        self._initializer = initializer
        self._functions = functions

    def __call__(self, task: Task) -> Any:
        key, arguments = task
        seats = _WORKER.seats if self._initializer is None else _WORKER.initialized_seats
        seat = seats.pop(self._executor) if self._executor in seats else self._initialize(seats)
        seats[self._executor] = seat
        if seat.failure:
            raise InitializerFailed(seat.failure)
        function = seat.functions.get(key)
        if function is None:
            function = self._load(seat, key)
        if type(arguments) is tuple:
            value = function(*arguments)
        elif type(arguments) is list:
            value = [function(*args) for args in seat.load(arguments[0], "the arguments")]
        else:
            args, kwargs = seat.load(arguments, "the arguments")
            value = function(*args, **kwargs)
        return value if type(value) in PLAIN else (dump(value, "the result"),)

    def _load(self, seat: _Seat, key: int) -> Any:
        data, reusable = self._functions[key]
        function = seat.load(data, "the function")
        if reusable:
            if len(seat.functions) == _KEPT_FUNCTIONS:
                seat.functions.clear()
            seat.functions[key] = function
        return function

    def _initialize(self, seats: dict[str, _Seat]) -> _Seat:
        seat = _Seat(self._executor)
        if self._initializer is not None:
            try:
                initializer, arguments = seat.load(self._initializer, "the initializer")
                initializer(*arguments)
            except (Exception, SystemExit, KeyboardInterrupt):
                seat.failure = traceback.format_exc()
        if len(seats) == _KEPT_EXECUTORS:
            del seats[next(iter(seats))]
        return seat
