"""The concurrent.futures interface."""

import concurrent.futures
import dataclasses
import functools
import itertools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from treadle._api.local import local
from treadle._errors import TreadleError
from treadle._files.sources import StrPath
from treadle._rpc.connection import deadline_after, time_left

from .batch_sender import Pump
from .batches import Batcher, Function
from .lane_futures import front_for

if TYPE_CHECKING:
    from treadle._api.client import Client

T = TypeVar("T")

_PUMPS: "weakref.WeakKeyDictionary[Pump, int]" = weakref.WeakKeyDictionary()


def _finish_at_exit() -> None:
    for pump, owner in list(_PUMPS.items()):
        if owner == os.getpid():
            pump.close()
            pump.join()


# As the standard library's executors do: by the time of `atexit`, no thread can be started.
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]


class Executor(concurrent.futures.Executor):
    """A ProcessPoolExecutor whose workers are those of a private daemon.

    `runtime` is the path of an ordinary Python, or True for this one, whose processes then run the
    tasks. `flags` are as for `treadle.local()`. `mp_context` is ignored.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Sequence[Any] = (),
        *,
        max_tasks_per_child: None = None,
        runtime: StrPath | bool | None = None,
        **flags: Any,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if max_tasks_per_child is not None:
            raise ValueError("workers are not replaced by count; pass recycle_size= instead")
        runtimes = {"executor": sys.executable if runtime is True else runtime} if runtime else {}
        client = local(max_workers, runtime=runtimes, **flags)
        try:
            view = client.options(runtime=next(iter(runtimes), None))
            self._start(view, initializer, initargs, client.close)
        except BaseException:
            client.close()
            raise

    def _start(
        self,
        client: "Client",
        initializer: Callable[..., object] | None,
        initargs: Sequence[Any],
        on_end: Callable[[], None],
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        given = client._options
        if given.seed is not None or given.request_id is not None:
            raise ValueError("an executor takes no seed or request_id; a map does")
        if given.concurrency is not None:
            raise ValueError("an executor takes no concurrency; a map does")
        if given.initializer is not None:
            if initializer is not None or initargs:
                raise ValueError("the executor has an initializer already, among its options")
            initializer = given.initializer
        options = dataclasses.replace(
            given,
            initializer=None,
            on_error="return",
            max_errors=None,
            timeout=None,
            item_timeout=given.item_timeout or given.timeout,
        )
        self._batcher = batcher = Batcher(client._connection, options, initializer, initargs)
        self._max_workers = client.workers  # Libraries read it from the standard executors.
        self._pump = Pump(client._connection, batcher, on_end)
        self._front = front_for(client._connection, options, batcher, self._pump)
        _PUMPS[self._pump] = os.getpid()
        # On a thread, since a collection can come while the pump's lock is held.
        closer = threading.Thread(target=self._pump.close, daemon=True)
        self._finalizer = weakref.finalize(self, closer.start)
        self._finalizer.atexit = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        future = self._front and self._front.future_for(fn, args, kwargs)
        return future or self._add(lambda: self._batcher.capture(fn), args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """`chunksize` saves little, since no task makes a journey of its own."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = deadline_after(timeout)
        futures = self._submit_each(fn, zip(*iterables, strict=False), chunksize)
        ahead = deque(itertools.islice(futures, buffersize))

        def values() -> Iterator[Any]:
            try:
                while ahead:
                    if buffersize:
                        ahead.extend(itertools.islice(futures, 1))
                    value = ahead[0].result(deadline and time_left(deadline))
                    ahead.popleft()
                    if chunksize > 1:
                        yield from value
                    else:
                        yield value
            finally:
                for future in reversed(ahead):
                    future.cancel()

        return values()

    def _submit_each(
        self, function: Callable[..., Any], calls: Iterator[tuple[Any, ...]], chunksize: int
    ) -> "Iterator[Future[Any]]":
        in_chunks = chunksize > 1
        items = self._chunks(calls, chunksize) if in_chunks else calls
        capture = functools.cache(lambda: self._batcher.capture(function))
        add = functools.partial(self._add, capture, kwargs=None if in_chunks else {})
        if self._front is None or not callable(function):
            return map(add, items)
        return self._front.tasks_for(function, items, add, in_chunks=in_chunks)

    def _chunks(self, calls: Iterator[tuple[Any, ...]], size: int) -> Iterator[tuple[Any, ...]]:
        snapshots = map(self._batcher.snapshots().take, calls)
        return iter(lambda: tuple(itertools.islice(snapshots, size)), ())

    def _add(
        self, capture: Callable[[], Function], args: tuple[Any, ...], kwargs: dict[str, Any] | None
    ) -> "Future[Any]":
        self._pump.check_open()
        future: Future[Any] = Future()
        try:
            call = self._batcher.call(future, capture(), args, kwargs)
        except (TreadleError, TypeError) as error:
            future.set_exception(error)
        else:
            self._pump.add(call)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._finalizer.detach()
        self._pump.close(cancel=cancel_futures)
        if wait:
            self._pump.join()

    def terminate_workers(self) -> None:
        """Shuts down, and stops the tasks that are running too. It does not wait."""
        self._finalizer.detach()
        self._pump.abort()

    kill_workers = terminate_workers
