"""Takes a client's work, and gives a handle for each job."""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from treadle._files.sources import Files

from . import inputs
from .options import JobOptions
from .protocol import JobHandle, Server
from .stored import StoredHandle
from .submission import Function, Submission, source_of

T = TypeVar("T")
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Take = Callable[[Iterable[Any], Submission], Iterable[Any]]
"""Gives the items that are to be pickled later, in place of the caller's."""


class Shortcut(Protocol):
    @property
    def quickly(self) -> Callable[[object, object, object], Any]:
        """Takes a function and its arguments, and gives a `treadle.Job`; or declines, with None."""


class Backend(abc.ABC):
    """Submits jobs that all have the same options. Thread-safe.

    The `prepare_` methods pickle, but never wait, so an event loop may call them. What they return
    is then stored by a call that blocks.
    """

    shortcut: Shortcut | None = None
    """Worth trying before `submit`, since it runs no Python."""

    def __init__(self, server: Server, options: JobOptions) -> None:
        self.server = server
        self.options = options

    def offer(self, fn: Function, args: Args, kwargs: Kwargs) -> JobHandle | None:
        """Submits the call if that takes no waiting."""
        return None

    def submit(self, fn: Function, args: Args, kwargs: Kwargs) -> JobHandle:
        return self.prepare_call(fn, args, kwargs)()

    def submit_many(self, fn: Function, items: Iterable[Any]) -> list[JobHandle]:
        """If it raises, the exception's `submitted` has the handles so far."""
        return self.prepare_many(fn, items, lambda items, job: items)()

    def prepare_call(
        self, fn: Function, args: Args, kwargs: Kwargs, imports: Iterable[str] = ()
    ) -> Callable[[], JobHandle]:
        """`imports` are modules that it needs, beyond those that its pickles name."""
        job = self._new_job(fn)
        job.needs.modules.update(imports)
        job.pack_function(job.spec.call, fn)
        job.pack_arguments(job.spec.call, args, kwargs, "the arguments")
        return lambda: self._stored(job.submit())

    def prepare_many(
        self, fn: Function, items: Iterable[Any], take: Take
    ) -> Callable[[], list[JobHandle]]:
        return functools.partial(submit_each, lambda item: self.submit(fn, (item,), {}), items)

    def prepare_map(self, fn: Function) -> Submission:
        job = self._new_job(fn, has_items=True)
        job.pack_function(job.spec.map, fn)
        return job

    def prepare_map_reduce(
        self, mapper: Function, combine: Function | None, reduce: Function | None
    ) -> Submission:
        for name, function in (("combine", combine), ("reduce", reduce)):
            fits = isinstance(function, str) if isinstance(mapper, str) else callable(function)
            if function is not None and not fits:
                wanted = "a name, as the mapper is" if isinstance(mapper, str) else "a function"
                raise TypeError(f"{name} must be {wanted}, not {type(function).__name__}")
        job = self._new_job(mapper, has_items=True)
        functions = {"mapper": mapper, "combine": combine, "reduce": reduce}
        if job.by_name:
            for field, given in functions.items():
                setattr(job.spec.map_reduce, field, given or "")
        else:
            what = "the mapper, combine or reduce"
            job.pack(job.spec.map_reduce.functions, job.prepared((*functions.values(),)), what)
        return job

    def submit_items(self, job: Submission, items: Iterable[Any] | Files | JobHandle) -> JobHandle:
        """Stores a map or a MapReduce."""
        inputs.fill_source(job, source_of(job.spec), items)
        modules = job.needs.modules if job.source_bundle is None else None
        handle = self._stored(job.submit())
        handle.output, handle.modules = job.output, modules
        if job.output is not None and not self.server.in_job:
            self.server.unwritten_outputs[handle.id] = handle
        return handle

    def _new_job(self, function: Function, *, has_items: bool = False) -> Submission:
        return Submission(self.server, self.options, function, has_items=has_items)

    @abc.abstractmethod
    def _stored(self, job_id: str) -> StoredHandle:
        """The server has just taken this job."""


def submit_each(submit: Callable[[T], JobHandle], items: Iterable[T]) -> list[JobHandle]:
    """As `Backend.submit_many`, one by one."""
    handles: list[JobHandle] = []
    try:
        for item in items:
            handles.append(submit(item))
    except BaseException as error:
        vars(error)["submitted"] = handles
        raise
    return handles


@contextlib.contextmanager
def wrapping_submitted(wrap: Callable[[JobHandle], object]) -> Iterator[None]:
    """Gives an exception from `submit_many` the user's kind of job in place of each handle."""
    try:
        yield
    except BaseException as error:
        vars(error)["submitted"] = list(map(wrap, vars(error).get("submitted", ())))
        raise
