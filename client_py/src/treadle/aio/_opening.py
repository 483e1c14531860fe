"""Opens and closes clients without holding up the event loop."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

from treadle._api import client, connecting
from treadle._api.local import local as start_local
from treadle._rpc.aio.loop_waiter import LoopWaiter
from treadle._typing import StrPath

from ._client import Client


class Opening(Coroutine[Any, Any, Client]):
    """A coroutine that gives a Client. In `async with` it also closes that."""

    def __init__(self, open_sync: Callable[[], client.Client]) -> None:
        self._coroutine = _open(open_sync)

    def __await__(self) -> Generator[Any, None, Client]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Client:
        self._client = await self._coroutine
        return self._client

    async def __aexit__(self, *exception: object) -> None:
        await self._client.__aexit__(*exception)


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    ca_file: StrPath | None = None,
    timeout: float | None = None,
    include: StrPath | Iterable[StrPath] = (),
    exclude: StrPath | Iterable[StrPath] = (),
    unpickle: bool = True,
    transport: Literal["local", "grpc"] | None = None,
) -> Opening:
    """`treadle.connect()`, for `await` or `async with`."""
    return Opening(
        functools.partial(
            connecting.connect,
            address,
            token=token,
            ca_file=ca_file,
            timeout=timeout,
            include=include,
            exclude=exclude,
            unpickle=unpickle,
            transport=transport,
        )
    )


def local(workers: int | None = None, data_dir: StrPath | None = None, **flags: Any) -> Opening:
    """`treadle.local()`, for `await` or `async with`."""
    return Opening(functools.partial(start_local, workers, data_dir, **flags))


async def _open(open_sync: Callable[[], client.Client]) -> Client:
    # One thread, so that closing follows opening even if nobody waits for that any more.
    thread = ThreadPoolExecutor(1, "treadle-open")
    opened = thread.submit(open_sync)

    def close_sync() -> "Future[None]":
        closed = thread.submit(lambda: opened.result().close())
        thread.shutdown(wait=False)
        return closed

    try:
        sync = await asyncio.wrap_future(opened)
        waiter = LoopWaiter(sync._connection.transport)
    except BaseException:
        close_sync()
        raise

    async def close() -> None:
        try:
            await waiter.close(sync._connection.outage_limit)
        finally:
            await asyncio.wrap_future(close_sync())

    return Client(waiter, sync, close)
