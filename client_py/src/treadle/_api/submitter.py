"""The ways to submit work, which a daemon's client and a cluster's share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeAlias, TypeVar, overload

from treadle._backends import inputs, payloads
from treadle._backends.backend import Backend, wrapping_submitted
from treadle._backends.submission import Function, Submission
from treadle._backends.unfinished import UnfinishedWork
from treadle._files.sources import Files
from treadle._pickling import Shared
from treadle._pickling.fingerprint import Fingerprint
from treadle._typing import T_co

from .job import Job, job_for

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
A = TypeVar("A")
K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")
A_contra = TypeVar("A_contra", contravariant=True)
K_co = TypeVar("K_co", covariant=True)

AsyncFunction: TypeAlias = "Callable[P, Coroutine[Any, Any, R]]"
Items: TypeAlias = "Iterable[A] | Files[A]"
# Only in a union does pyright widen the `Literal[1]` that a mapper gives to `int`.
Combine: TypeAlias = "Callable[[V, V], V] | Combiner[V]"


class Combiner(Protocol[V]):
    def __call__(self, a: V, b: V, /) -> V: ...


class Mapper(Protocol[A_contra, K_co, T_co]):
    """Not a `Callable`, so that mypy takes the values' type from it, and not from `combine`."""

    def __call__(self, item: A_contra, /) -> Iterable[tuple[K_co, T_co]]: ...


class Submitter:
    def __init__(
        self,
        backend: Backend,
        resources: contextlib.ExitStack | None = None,
        unfinished: UnfinishedWork | None = None,
    ) -> None:
        """A view has neither of the last two."""
        self._backend = backend
        self._shortcut = backend.shortcut
        self._options = backend.options
        self._resources = resources or contextlib.ExitStack()
        self._unfinished = unfinished

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object = None, *exception: object) -> None:
        try:
            if kind is None and self._unfinished is not None:
                self._unfinished.finish()
            elif kind is BrokenPipeError and self._unfinished is not None:
                self._unfinished.forget()  # A program whose reader has gone ends quietly.
        finally:
            self.close()

    def close(self) -> None:
        """Disconnects, its views too.

        Durable jobs go on, unless their daemon is from `local()`, which this stops. A cluster's
        jobs are cancelled, and their results dropped.
        """
        self._resources.close()

    @overload
    def submit(self, fn: AsyncFunction[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Job[R]: ...
    @overload
    def submit(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Job[R]: ...
    @overload
    def submit(self, fn: str, /, *args: Any, **kwargs: Any) -> Job: ...
    def submit(self, fn: Function, /, *args: Any, **kwargs: Any) -> Job:
        """Has `fn(*args, **kwargs)` run. Returns as soon as the job is safely stored.

        In this and the other ways to submit, a function may be `async`, or the name of one that
        the daemon has registered.
        """
        if self._shortcut is not None and (job := self._shortcut.quickly(fn, args, kwargs)):
            return job  # type: ignore[no-any-return]
        return job_for(self._backend.submit(fn, args, kwargs))

    @overload
    def submit_many(self, fn: AsyncFunction[[A], R], items: Iterable[A]) -> list[Job[R]]: ...
    @overload
    def submit_many(self, fn: Callable[[A], R], items: Iterable[A]) -> list[Job[R]]: ...
    @overload
    def submit_many(self, fn: str, items: Iterable[Any]) -> list[Job]: ...
    def submit_many(self, fn: Function, items: Iterable[Any]) -> list[Job]:
        """A job for `fn(item)` for each item, sent in batches.

        If it raises, the exception's `submitted` holds the jobs that had been stored.
        """
        with wrapping_submitted(job_for):
            inputs.refuse_path(items)
            return list(map(job_for, self._backend.submit_many(fn, items)))

    @overload
    def map(self, fn: AsyncFunction[[A], R], items: Items[A]) -> Job[list[R]]: ...
    @overload
    def map(self, fn: Callable[[A], R], items: Items[A]) -> Job[list[R]]: ...
    @overload
    def map(self, fn: str, items: Items[Any]) -> Job[list[Any]]: ...
    def map(self, fn: Function, items: Items[Any]) -> Job:
        """One job, whose result is `[fn(item) for item in items]`.

        `items` may be any iterable; files, as from `treadle.csv`; or another job, whose values or
        pairs then stay in the server.
        """
        return self._submit_items(self._backend.prepare_map(fn), items)

    @overload
    def map_reduce(
        self, items: Items[A], mapper: Mapper[A, K, V], *, combine: None = None, reduce: None = None
    ) -> Job[dict[K, list[V]]]: ...
    @overload
    def map_reduce(
        self, items: Items[A], mapper: Mapper[A, K, V], *, combine: Combine[V], reduce: None = None
    ) -> Job[dict[K, V]]: ...
    @overload
    def map_reduce(
        self,
        items: Items[A],
        mapper: Mapper[A, K, V],
        *,
        combine: Combine[V] | None = None,
        reduce: Callable[[K, list[V]], R],
    ) -> Job[dict[K, R]]: ...
    @overload
    def map_reduce(
        self, items: Items[Any], mapper: str, *, combine: str | None = ..., reduce: str | None = ...
    ) -> Job[dict[Any, Any]]: ...
    def map_reduce(
        self,
        items: Items[Any],
        mapper: Function,
        *,
        combine: Function | None = None,
        reduce: Function | None = None,
    ) -> Job:
        """One job, whose result is a dict of the pairs from `mapper(item)`, grouped by key.

        Args:
            items: As for `map`.
            mapper: Returns or yields an item's `(key, value)` pairs.
            combine: Folds two of a key's values, in input order, and must be associative. By
                default the values are put in a list.
            reduce: Gets a key and that list, or `[folded]`, and gives the key's result. By default
                the list, or the folded value, is the result.
        """
        return self._submit_items(self._backend.prepare_map_reduce(mapper, combine, reduce), items)

    def put(self, value: V) -> Shared[V]:
        """Uploads a value once, for many jobs. They get the value wherever they get the handle.

        An engine loads it once for all its threads, so jobs must not change it. Nor must the
        caller change an array in it while the handle is in use.
        """
        shared = payloads.put(self._backend.server, value)
        if self._options.parent is not None:
            (fingerprint := Fingerprint()).add(value)
            shared._fingerprint = fingerprint.digest()
        return shared

    def _submit_items(self, job: Submission, items: Items[Any]) -> Job:
        source = items._handle if isinstance(items, Job) else items
        return Job(self._backend.submit_items(job, source))


if TYPE_CHECKING:

    class UntypedSubmitter(Submitter):
        """With `output=`, or `on_error="return"`, a result is not what its function returns."""

        def map(self, fn: Callable[[A], object] | str, items: Items[A]) -> Job: ...
        def map_reduce(
            self,
            items: Items[A],
            mapper: Mapper[A, K, V] | str,
            *,
            combine: Function | None = None,
            reduce: Function | None = None,
        ) -> Job: ...
