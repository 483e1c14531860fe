"""How a caller waits: by blocking its thread, or on an event loop.

Code that waits is written once, as a coroutine that takes a Waiter. With THREAD it never suspends,
so `block_on` runs it to its end without an event loop:

    status = block_on(handle.status(THREAD))
    status = await handle.status(loop_waiter)
"""

import queue
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import closing
from typing import Any, Protocol, TypeVar

from .transport import Transport

T = TypeVar("T")


class Waiter(Protocol):
    blocks: bool
    """Whether the caller's thread may be held up."""

    def check_usable(self) -> None:
        """Raises if the caller cannot wait this way, as on another event loop."""

    async def call(
        self, transport: Transport, method: str, request: Any, timeout: float | None, patient: bool
    ) -> Any:
        """As `transport.call`, though it may take another connection to the same daemon."""

    def stream(
        self, transport: Transport, method: str, request: Any, timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        """The same for `transport.stream`."""

    def open_requests(self) -> tuple[Callable[[Any], None], Any]:
        """What adds a request to a stream of them, or with None ends it; and that stream."""

    async def sleep(self, seconds: float) -> None: ...

    async def run(self, function: Callable[..., T], /, *args: Any) -> T:
        """For work that computes, or blocks for a short time."""

    async def unless_overdue(self, work: Awaitable[T]) -> T:
        """Gives the work up if the caller's TimeLimit has passed, and the daemon is silent."""


class _ThreadWaiter:
    blocks = True

    def check_usable(self) -> None:
        pass

    async def call(
        self, transport: Transport, method: str, request: Any, timeout: float | None, patient: bool
    ) -> Any:
        return transport.call(method, request, timeout=timeout, patient=patient)

    async def stream(
        self, transport: Transport, method: str, request: Any, timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        with closing(transport.stream(method, request, timeout=timeout)) as responses:
            for response in responses:
                yield response

    def open_requests(self) -> tuple[Callable[[Any], None], Any]:
        requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        return requests.put, iter(requests.get, None)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run(self, function: Callable[..., T], /, *args: Any) -> T:
        return function(*args)

    async def unless_overdue(self, work: Awaitable[T]) -> T:
        return await work  # Blocking calls watch the limit themselves.


THREAD: Waiter = _ThreadWaiter()


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits through THREAD."""
    # An event loop that is running on this thread would adopt the work's asynchronous generators,
    # and close them when it stops.
    hooks = sys.get_asyncgen_hooks()
    try:
        if hooks.firstiter:
            sys.set_asyncgen_hooks(None, None)
        work.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        if hooks.firstiter:
            sys.set_asyncgen_hooks(*hooks)
    raise AssertionError("a blocking call has been suspended")


def iterate(values: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """The same for a generator, which never yields None."""

    async def take() -> T | None:
        return await anext(values, None)

    async def close() -> None:
        await values.aclose()

    try:
        while (value := block_on(take())) is not None:
            yield value
    finally:
        block_on(close())
