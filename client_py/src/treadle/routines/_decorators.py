"""Functions that run once, or one call at a time. A client may define them too."""

import functools
import inspect
import itertools
import threading
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from . import _job, _native
from ._locks import Mutex, Once

P = ParamSpec("P")
T = TypeVar("T")

_numbers = itertools.count()


class _Cell(Generic[T]):
    """A function's state. A job may load a pickled function many times; its copies share one."""

    def __init__(self, make: Callable[[], T], name: str | None = None) -> None:
        self._make = make
        self._name = name or f"{'engine' if _native.IN_ENGINE else 'client'}/{next(_numbers)}"
        self._own = make() if _native.IN_ENGINE and name is None else None

    def get(self) -> T:
        return _job.shared(self._name, self._make) if self._own is None else self._own

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cell, (self._make, self._name)


class _Monitor:
    def __init__(self) -> None:
        self._mutex = Mutex()
        self._holder: int | None = None

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        caller = threading.get_ident()
        if self._holder == caller:
            return function(*args, **kwargs)
        with self._mutex:
            try:
                self._holder = caller
                return function(*args, **kwargs)
            finally:
                self._holder = None


def _require_plain(function: object, decorator: str) -> None:
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(is_kind(function) for is_kind in kinds):
        raise TypeError(
            f"@{decorator} takes no coroutine or generator function, whose body runs after its call"
        )


def once(function: Callable[P, T]) -> Callable[P, T]:
    """Only the first call runs. The others wait for it, and share its value or exception."""
    _require_plain(function, "once")
    cell = _Cell(Once)

    @functools.wraps(function)
    def call_once(*args: P.args, **kwargs: P.kwargs) -> T:
        return cell.get().do(function, *args, **kwargs)

    return call_once


def synchronized(function: Callable[P, T]) -> Callable[P, T]:
    """Lets one routine at a time into the function, which may call itself."""
    _require_plain(function, "synchronized")
    cell = _Cell(_Monitor)

    @functools.wraps(function)
    def call_alone(*args: P.args, **kwargs: P.kwargs) -> T:
        return cell.get().call(function, *args, **kwargs)

    return call_alone
