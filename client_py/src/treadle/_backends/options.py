"""The options of `Client.options()`."""

import dataclasses
import functools
import inspect
import json
import os
from collections.abc import Callable
from typing import Any, Literal, TypedDict

from treadle._errors import JobTimedOut, WorkerCrashed
from treadle._typing import StrPath
from treadle.v1 import job_pb2

from .children import Adopt, Parent
from .placement import ASKED_REASON, Placement
from .runtimes import CLIENT, THREADS

Exceptions = type[BaseException] | tuple[type[BaseException], ...]

_ON_ERROR = {
    "raise": job_pb2.ON_ERROR_UNSPECIFIED,
    "skip": job_pb2.ON_ERROR_SKIP,
    "return": job_pb2.ON_ERROR_RETURN,
}


class PlainOptions(TypedDict, total=False):
    """The options that leave the type of a result as it is."""

    name: str | None
    """A label for lists, filters and the dashboard. Default: the function's name."""
    meta: Any
    """Any JSON, which `status()` gives without loading the result. Default: None."""
    queue: str
    """The result queue. Queues also take turns at the workers. Default: "default"."""
    priority: int
    """A job with a higher one runs first. Default: 0."""
    timeout: float | None
    """Seconds of running for each attempt. Time with no worker does not count. Default: none."""
    item_timeout: float | None
    """The same for each try of an item. Default: none."""
    retries: int
    """Further tries for a call, or for each item, after pauses of 0.1 to 30 s. Default: 0."""
    retry_on: Exceptions | None
    """Only these exceptions are retried. Default: any, `WorkerCrashed` and `JobTimedOut` too."""
    max_errors: int | None
    """With `on_error` "skip" or "return", the job fails if more items do. Default: no limit."""
    concurrency: int | None
    """Items under way at once. Default: one for each worker, or 100 for an async function."""
    request_id: str | None
    """The same id returns the same job, so a submission is safe to repeat. Default: a new one."""
    isolated: bool
    """Gives the job an engine to itself, which takes time to start. Default: False."""
    runtime: str | Literal[True] | None
    """Where it runs: "threads", True for processes of this Python, or one of the daemon's
    `--runtime`s. Default: the threads, unless only this Python has what the job imports."""
    seed: int | str | bytes | None
    """Makes `current().random` and `current().rng` repeatable, but not `random`. Default: none."""
    durable: bool
    """If False, a job is far quicker, is in no list, and ends with its client. Default: True."""
    initializer: Callable[[], object] | None
    """Runs once on each worker, before the job's code. Default: none."""


class Options(PlainOptions, total=False):
    """The keywords of `Client.options()`."""

    on_error: Literal["raise", "skip", "return"]
    """A failing item fails the job, is left out, or stands as its exception. Default: "raise"."""
    output: StrPath | None
    """A file that `result()` writes, and then returns. Not for a call. Default: none."""


@dataclasses.dataclass(frozen=True)
class JobOptions:
    """The options in force for a view of a client."""

    name: str | None = None
    meta: Any = None
    queue: str = "default"
    priority: int = 0
    timeout: float | None = None
    item_timeout: float | None = None
    retries: int = 0
    retry_on: Exceptions | None = None
    on_error: str = "raise"
    max_errors: int | None = None
    concurrency: int | None = None
    request_id: str | None = None
    isolated: bool = False
    runtime: str | Literal[True] | None = None
    seed: int | str | bytes | None = None
    durable: bool = True
    output: StrPath | None = None
    initializer: Callable[[], object] | None = None
    parent_id: str | None = None
    parent: Callable[[], Parent | None] | None = None
    """Gives the try that is submitting, if a later one can find its children."""
    adopt: Adopt | None = None
    """For a parent that has to cancel its children itself."""

    def updated(self, values: Options) -> "JobOptions":
        known = Options.__annotations__
        if unknown := values.keys() - known:
            raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(known)}")
        options = dataclasses.replace(self, **values)
        options._check()
        return options

    def names_set(self) -> set[str]:
        """The options that differ from their defaults."""
        return {
            it for it in Options.__annotations__ if getattr(self, it) != getattr(JobOptions, it)
        }

    def _check(self) -> None:
        def need(name: str, holds: bool, what: str) -> None:
            if not holds:
                raise ValueError(f"{name} must be {what}, not {getattr(self, name)!r}")

        def within(value: object, low: int, high: int) -> bool:
            return isinstance(value, int) and not isinstance(value, bool) and low <= value < high

        for name in ("name", "request_id"):
            need(name, isinstance(getattr(self, name), str | None), "a string")
        need(
            "runtime",
            self.runtime is True or isinstance(self.runtime, str | None),
            "True or a name",
        )
        need("queue", isinstance(self.queue, str) and self.queue != "", "a name")
        need("priority", within(self.priority, -(2**31), 2**31), "a 32-bit integer")
        for name in ("timeout", "item_timeout"):
            seconds = getattr(self, name)
            positive = isinstance(seconds, int | float) and seconds > 0
            need(name, seconds is None or positive, "a positive number of seconds")
        need("retries", within(self.retries, 0, 2**31), "a count")
        need("max_errors", self.max_errors is None or within(self.max_errors, 0, 2**63), "a count")
        limited = self.concurrency is None or within(self.concurrency, 1, 100_001)
        need("concurrency", limited, "from 1 to 100,000")
        need("on_error", self.on_error in list(_ON_ERROR), "'raise', 'skip' or 'return'")
        for name in ("isolated", "durable"):
            need(name, isinstance(getattr(self, name), bool), "True or False")
        need("output", isinstance(self.output, str | os.PathLike | None), "a path")
        is_plain = callable(self.initializer) and not inspect.iscoroutinefunction(self.initializer)
        need("initializer", self.initializer is None or is_plain, "a function that is not async")
        need("seed", type(self.seed) in (int, str, bytes, type(None)), "an int, str or bytes")
        classes = all(
            isinstance(each, type) and issubclass(each, BaseException)
            for each in self.retry_classes
        )
        need("retry_on", classes, "an exception class, or a tuple of them")
        self._meta_json()

    def check_for(self, *, by_name: bool, has_items: bool) -> None:
        """Refuses those that cannot apply to such a job."""
        if self.output is not None and not has_items:
            raise ValueError("output is for a map or a MapReduce; a call has one value")
        if self.concurrency is not None and not has_items:
            raise ValueError("concurrency is for the items of a map or a MapReduce, not for calls")
        if self.initializer is not None and by_name:
            raise ValueError("initializer is code, which a registered function's job cannot carry")
        if self.retry_on is not None and by_name:
            raise ValueError(
                "retry_on names classes, which a registered function's job cannot carry"
            )
        if self.max_errors is not None and self.on_error == "raise" and has_items:
            raise ValueError("max_errors needs on_error='skip' or on_error='return'")

    @property
    def placement(self) -> Placement | None:
        """None if that depends on the job."""
        if not self.runtime:
            return None
        if self.runtime == THREADS:
            return Placement(THREADS, ASKED_REASON)
        return Placement(CLIENT if self.runtime is True else self.runtime)

    @property
    def retry_classes(self) -> tuple[type[BaseException], ...]:
        if self.retry_on is None:
            return ()
        return tuple(self.retry_on) if isinstance(self.retry_on, tuple | list) else (self.retry_on,)

    def _meta_json(self) -> str:
        try:
            return "" if self.meta is None else json.dumps(self.meta, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"meta must be JSON: {error}") from None

    def to_message(self, function: object) -> job_pb2.JobOptions:
        """All but the runtime, and the payload of `retry_on`."""
        message = job_pb2.JobOptions(
            name=self.name or name_of(function),
            meta_json=self._meta_json(),
            queue=self.queue,
            priority=self.priority,
            timeout_seconds=self.timeout,
            item_timeout_seconds=self.item_timeout,
            retries=self.retries,
            on_error=_ON_ERROR[self.on_error],
            max_errors=self.max_errors,
            concurrency=self.concurrency,
            isolated=self.isolated,
            seed=None if self.seed is None else ascii(self.seed),
            parent_id=self.parent_id,
        )
        if self.retry_on is not None:
            message.retry_on.crashes = issubclass(WorkerCrashed, self.retry_classes)
            message.retry_on.timeouts = issubclass(JobTimedOut, self.retry_classes)
        return message


def name_of(function: object) -> str:
    if isinstance(function, str):
        return function[:64]
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))[:64]
