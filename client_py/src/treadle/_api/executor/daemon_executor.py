"""The concurrent.futures interface."""

import concurrent.futures
import functools
import itertools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, ParamSpec, TypedDict, TypeVar, overload

from treadle._errors import TreadleError
from treadle._rpc.time_limit import deadline_after, time_left

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from treadle._backends.daemon.server import Daemon
    from treadle._backends.options import JobOptions

    from .batch_sender import BatchSender
    from .batches import Function

P = ParamSpec("P")
A = TypeVar("A")
B = TypeVar("B")
T = TypeVar("T")

_Any = Iterable[Any]


class _MapOptions(TypedDict, total=False):
    timeout: float | None
    chunksize: int
    buffersize: int | None


_SENDERS: "weakref.WeakKeyDictionary[BatchSender, int]" = weakref.WeakKeyDictionary()


def _finish_at_exit() -> None:
    for sender, owner in list(_SENDERS.items()):
        if owner == os.getpid():
            is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
            sender.abort() if is_interrupted else sender.close()
            _join(sender)


def _join(sender: "BatchSender") -> None:
    """Ctrl-C at the terminal stops a pool's tasks too, but does not reach these by itself."""
    try:
        sender.join()
    except KeyboardInterrupt:
        sender.abort()
        raise


# As the standard library's executors do: by the time of `atexit`, no thread can be started.
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]


class DaemonExecutor(concurrent.futures.Executor):
    """What `Client.executor()` gives: a `ProcessPoolExecutor` whose workers are a daemon's."""

    def __init__(
        self,
        daemon: "Daemon",
        given: "JobOptions",
        initializer: Callable[..., object] | None,
        initargs: Sequence[Any],
        on_end: Callable[[], None],
    ) -> None:
        # See pool.py for why these are imported late.
        import dataclasses

        from treadle._backends.lane.dispatcher import extension_for

        from .batch_sender import BatchSender
        from .batches import Batcher
        from .lane_futures import ExecutorDispatcher

        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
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
        self._batcher = batcher = Batcher(daemon, options, initializer, initargs)
        self._max_workers = daemon.info.workers  # Libraries read it from the standard executors.
        self._sender = BatchSender(daemon, batcher, on_end)
        native = extension_for(daemon, options)
        self._dispatcher = None
        if native is not None:
            self._dispatcher = ExecutorDispatcher(daemon, options, native, batcher, self._sender)
        _SENDERS[self._sender] = os.getpid()
        # On a thread, since a collection can come while the sender's lock is held.
        closer = threading.Thread(target=self._sender.close, daemon=True)
        self._finalizer = weakref.finalize(self, closer.start)
        self._finalizer.atexit = False

    @overload
    def submit(
        self, fn: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]: ...
    @overload
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Has `fn(*args, **kwargs)` run, with the arguments as they are now."""
        future = self._dispatcher and self._dispatcher.future_for(fn, args, kwargs)
        return future or self._add(lambda: self._batcher.capture(fn), args, kwargs)

    @overload  # type: ignore[override]
    def map(
        self, fn: Callable[[A], T], a: Iterable[A], /, **options: "Unpack[_MapOptions]"
    ) -> Iterator[T]: ...
    @overload
    def map(
        self,
        fn: Callable[[A, B], T],
        a: Iterable[A],
        b: Iterable[B],
        /,
        **options: "Unpack[_MapOptions]",
    ) -> Iterator[T]: ...
    @overload
    def map(
        self,
        fn: Callable[..., T],
        a: _Any,
        b: _Any,
        c: _Any,
        /,
        *more: _Any,
        **options: "Unpack[_MapOptions]",
    ) -> Iterator[T]: ...
    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Yields `fn` of each set of items, in order, as the built-in `map` does.

        `timeout` is in seconds for them all. At most `buffersize` are submitted ahead of the
        caller. By default neither has a limit. A `chunksize` above 1 saves little, since tasks
        are sent in batches anyway.
        """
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
                    # No variable holds a value, so the caller can free one that it has been given.
                    ready = [ahead[0].result(deadline and time_left(deadline))]
                    ahead.popleft()
                    if chunksize > 1:
                        ready = ready.pop()[::-1]
                    while ready:
                        yield ready.pop()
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
        if self._dispatcher is None or not callable(function):
            return map(add, items)
        return self._dispatcher.tasks_for(function, items, add, in_chunks=in_chunks)

    def _chunks(self, calls: Iterator[tuple[Any, ...]], size: int) -> Iterator[tuple[Any, ...]]:
        snapshots = map(self._batcher.snapshots().take, calls)
        return iter(lambda: tuple(itertools.islice(snapshots, size)), ())

    def _add(
        self,
        capture: Callable[[], "Function"],
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None,
    ) -> "Future[Any]":
        self._sender.check_open()
        future: Future[Any] = Future()
        try:
            call = self._batcher.call(future, capture(), args, kwargs)
        except (TreadleError, TypeError) as error:
            future.set_exception(error)
        else:
            self._sender.add(call)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more tasks. It may cancel those that have not started, and wait for the rest."""
        self._finalizer.detach()
        self._sender.close(cancel=cancel_futures)
        if wait:
            _join(self._sender)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self.terminate_workers()
        self.shutdown()

    def terminate_workers(self) -> None:
        """Shuts down, and stops the tasks that are running too. It does not wait."""
        self._finalizer.detach()
        self._sender.abort()

    kill_workers = terminate_workers
    """The same."""
