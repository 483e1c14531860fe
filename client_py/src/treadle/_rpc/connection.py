"""Typed calls to a daemon, which wait out its restarts."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import aclosing
from typing import Any, TypeVar

from treadle._errors import ConnectionRefused, TreadleError, Unavailable
from treadle.v1 import service_pb2

from .methods import GET_SERVER_INFO, Method, Request, Response
from .outages import PAUSE, Outages
from .session import Session
from .time_limit import time_left
from .transport import Transport
from .waiter import THREAD, Waiter, block_on, iterate

T = TypeVar("T")


class Connection:
    """Repeats a call that an outage has cut off, so each must be safe to repeat. Thread-safe.

    In place of a request, a call may be given a function, which makes one afresh for each try.
    """

    info: service_pb2.GetServerInfoResponse
    """What the daemon has last said of itself."""

    def __init__(self, transport: Transport, *, first_wait: float, outage_limit: float) -> None:
        self.transport = transport
        self.outage_limit = outage_limit
        self.gone_for_good: Callable[[], bool] = lambda: False
        """Whether there is no use in waiting for the daemon."""
        first = Outages(transport.address, first_wait, first_wait)
        block_on(self._await_daemon(THREAD, first, None))

    def call(
        self, method: Method[Request, Response], request: Request | Callable[[], Request]
    ) -> Response:
        return block_on(self.call_with(THREAD, method, request))

    def stream(
        self, method: Method[Request, Response], request: Request | Callable[[], Request]
    ) -> Generator[Response, None, None]:
        return iterate(self.stream_with(THREAD, method, request))

    def open_session(self) -> Session:
        return block_on(self._repeat(THREAD, lambda: THREAD.run(Session, self.transport)))

    async def call_with(
        self,
        waiter: Waiter,
        method: Method[Request, Response],
        request: Request | Callable[[], Request],
    ) -> Response:
        return await self._repeat(waiter, lambda: self.call_once(waiter, method, _made(request)))

    def call_once(
        self,
        waiter: Waiter,
        method: Method[Request, Response],
        request: Request,
        timeout: float | None = None,
    ) -> Coroutine[Any, Any, Response]:
        """In an outage it raises Unavailable at once."""
        return waiter.call(self.transport, method, request, timeout, False)

    async def stream_with(
        self,
        waiter: Waiter,
        method: Method[Request, Response],
        request: Request | Callable[[], Request],
        deadline: float | None = None,
    ) -> AsyncGenerator[Response, None]:
        outages = None
        while True:
            responses = waiter.stream(self.transport, method, _made(request), time_left(deadline))
            try:
                async with aclosing(responses):
                    async for response in responses:
                        yield response
                return
            except Unavailable as error:
                # A proxy may cut a long wait off now and then, with no harm done.
                outages = outages or Outages(self.transport.address, self.outage_limit, recovery=0)
                await self._await_daemon(waiter, outages, error, deadline)

    async def _repeat(self, waiter: Waiter, attempt: Callable[[], Awaitable[T]]) -> T:
        outages, limit = None, self.outage_limit
        while True:
            try:
                return await attempt()
            except (Unavailable, ConnectionRefused) as error:
                # After a try that was cut off, a refusal does not show that the call had no effect.
                if outages is None and isinstance(error, ConnectionRefused):
                    raise
                outages = outages or Outages(self.transport.address, limit, recovery=limit)
                await self._await_daemon(waiter, outages, error, waits_if_refused=True)

    async def _await_daemon(
        self,
        waiter: Waiter,
        outages: Outages,
        cause: TreadleError | None,
        deadline: float | None = None,
        *,
        waits_if_refused: bool = False,
    ) -> None:
        request = service_pb2.GetServerInfoRequest()
        outages.begin(cause)
        is_patient = False  # Only a call that does not wait says what is wrong.
        while not self.gone_for_good():
            if cause is not None or is_patient:
                await waiter.sleep(min(PAUSE, outages.next_wait(deadline)))
            seconds = outages.next_wait(deadline)
            try:
                self.info = await waiter.call(
                    self.transport, GET_SERVER_INFO, request, seconds, is_patient
                )
            except (Unavailable, ConnectionRefused) as error:
                if isinstance(error, ConnectionRefused) and not waits_if_refused:
                    raise
                outages.note(error)
            except TimeoutError:
                pass
            else:
                return outages.resume()
            is_patient = True
        raise outages.error() from None


def _made(request: Request | Callable[[], Request]) -> Request:
    return request() if callable(request) else request
