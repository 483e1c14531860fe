"""Turns an executor's calls into the items of a map."""

import contextlib
import dataclasses
import itertools
import types
import uuid
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from .. import _inputs, _payloads
from .._connection import Connection
from .._errors import SerializationError, TreadleError
from .._options import Options
from .._pickling import Needs, dump
from .._submission import Submission
from .tasks import PLAIN, Runner, Task

# Above this, a pickle that every batch would repeat is uploaded instead.
_MAX_REPEATED = 16 << 10


class Call(NamedTuple):
    future: "Future[Any]"
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] | None
    """None if `args` is a chunk of tuples of arguments."""


class _Packed(NamedTuple):
    key: int
    data: object
    needs: Needs


def is_plain(function: object) -> bool:
    return isinstance(function, types.FunctionType) and not function.__closure__


class Batcher:
    """`build` is for one thread at a time."""

    def __init__(
        self, connection: Connection, options: Options, initializer: object, initargs: Sequence[Any]
    ) -> None:
        self._connection = connection
        self._options = options
        self.id = uuid.uuid4().hex
        self._keys = itertools.count()
        self._shares_globals = initializer is not None
        self._target = connection.environment(options.runtime or "").python_version
        self._functions: weakref.WeakKeyDictionary[Any, _Packed] = weakref.WeakKeyDictionary()
        self.initializer = _Packed(0, None, Needs())
        if initializer is not None:
            self.initializer = self._pack((initializer, tuple(initargs)), "the initializer")

    def capture(self, function: object) -> None:
        """Fixes a plain function's globals as they are now. If that fails, so will its calls."""
        if is_plain(function) and function not in self._functions:
            with contextlib.suppress(TreadleError):
                self._pack_function(function)

    def build(self, calls: Sequence[Call]) -> tuple[Submission, "list[Future[Any]]"]:
        """The job, and its items' futures. A call that cannot be pickled has failed instead."""
        namesake = next((call.function for call in calls if callable(call.function)), Runner)
        job = Submission(self._connection, self._options, namesake)
        job.needs.add(self.initializer.needs)
        keys: dict[int, int] = {}
        functions: dict[int, tuple[object, bool]] = {}
        tasks: list[Task] = []
        futures = []
        for future, function, args, kwargs in calls:
            try:
                if id(function) not in keys:
                    if not callable(function):
                        raise TypeError(f"{type(function).__name__!r} object is not callable")
                    packed = self._pack_function(function)
                    job.needs.add(packed.needs)
                    keys[id(function)] = packed.key
                    reusable = isinstance(function, types.FunctionType | type)
                    functions[packed.key] = (packed.data, reusable)
                tasks.append((keys[id(function)], self._arguments(args, kwargs, job.needs)))
                futures.append(future)
            except (SerializationError, TypeError) as error:
                future.set_exception(error)
        self._fill(job, functions, tasks)
        return job, futures

    def build_packed(
        self, calls: Sequence[tuple[tuple[int, bytes, bool], object]], lane: Submission
    ) -> Submission:
        """For the calls that `lane` was to run: a function's key, pickle and whether it can be
        reused; and what pickles as (args, kwargs). Any thread may call it."""
        options = dataclasses.replace(self._options, name=lane.spec.options.name)
        job = Submission(self._connection, options, Runner)
        job.needs.add(lane.needs)
        functions = {key: (data, reusable) for (key, data, reusable), _ in calls}
        tasks = [(it[0], self._dump(call, "the arguments", job.needs)) for it, call in calls]
        self._fill(job, functions, tasks)
        return job

    def _fill(self, job: Submission, functions: dict[int, Any], tasks: Sequence[Task]) -> None:
        job.spec.map.eager = True
        runner = Runner(self.id, self.initializer.data, functions)
        job.pack(job.spec.map.function, runner, "the function")
        _inputs.fill_source(job, job.spec.map.source, tasks)

    def _arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any] | None, needs: Needs
    ) -> object:
        if kwargs is None:
            return [self._dump(args, "the arguments", needs)]
        if not kwargs and PLAIN.issuperset(map(type, args)):
            return args
        return self._dump((args, kwargs), "the arguments", needs)

    def _pack_function(self, function: object) -> _Packed:
        """A plain function is pickled once, as a forked pool sees its globals once."""
        if not is_plain(function):
            return self._pack(function, "the function")
        if function not in self._functions:
            self._functions.setdefault(function, self._pack(function, "the function"))
        return self._functions[function]

    def _pack(self, value: object, what: str) -> _Packed:
        needs = Needs()
        data = self._dump(value, what, needs)
        large = len(data) > _MAX_REPEATED
        return _Packed(
            next(self._keys), _payloads.put(self._connection, data) if large else data, needs
        )

    def _dump(self, value: object, what: str, needs: Needs) -> bytes:
        return dump(value, what, self._target, needs, shares_globals=self._shares_globals)
