"""An awaitable handle on a call that has gone through a lane."""

import asyncio
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from treadle._rpc.connection import deadline_after, time_left
from treadle._rpc.time_limit import TimeLimit
from treadle._status import JobStatus

from ._job import Job

if TYPE_CHECKING:
    from treadle._backends.lane.route import Route

_LOG_POLL_SECONDS = 0.05


class LaneJob(Job):
    """The engine wakes the loop itself, through the route's bell."""

    _twin: Any

    async def status(self) -> JobStatus:
        status: JobStatus = await self._run(self._twin.status)
        return status

    async def result(self, timeout: float | None = None, *, progress: bool = False) -> Any:
        deadline = deadline_after(timeout)
        if not await self._ends(timeout):
            raise TimeoutError(f"job {self.id} has not finished yet")
        if (job := self._ordinary()) is not None:
            return await job.result(time_left(deadline), progress=progress)
        if self._twin._route.native.fate(self._twin) == "value":
            return self._twin.result()
        with TimeLimit(deadline):
            return await self._connection.unless_overdue(self._run(self._twin.result))

    async def stream_logs(self, *, follow: bool = True) -> AsyncGenerator[str, None]:
        for piece in self._twin._read_output(follow):
            if isinstance(piece, str):
                yield piece
            else:
                await self._ends(_LOG_POLL_SECONDS)
        if (job := self._ordinary()) is not None:
            async for piece in job.stream_logs(follow=follow):
                yield piece

    async def cancel(self) -> bool:
        self._twin._route.caller.cancel(self._twin)
        await self._ends(None)
        job = self._ordinary()
        return bool(self._twin.cancel()) if job is None else await job.cancel()

    async def _get(self) -> Any:
        """Only what reads rows or items asks."""
        self._twin._has_no_rows()

    _wait = _get

    def _ordinary(self) -> Job | None:
        job = self._twin._ordinary()
        return job and Job(self._connection, job)

    async def _ends(self, timeout: float | None) -> bool:
        self._connection.transport.check_usable()
        route: Route = self._twin._route
        if route.caller.wait(self._twin, 0, None) or not route.caller.watch(self._twin):
            return True
        loop, number = asyncio.get_running_loop(), route.native.number(self._twin)
        bell = route.caller.listen()
        if not route.watchers:
            loop.add_reader(bell, _hear, route)
        woken: asyncio.Future[bool] = loop.create_future()
        route.watchers.setdefault(number, set()).add(woken)
        timer = timeout is not None and loop.call_later(timeout, _wake, woken, False)
        try:
            _hear(route)
            return await woken
        finally:
            if timer:
                timer.cancel()
            route.watchers[number].discard(woken)
            if not route.watchers[number]:
                del route.watchers[number]
            if not route.watchers:
                loop.remove_reader(bell)
            route.caller.stop_listening()


def _hear(route: "Route") -> None:
    for number in route.caller.take_news(True)[0]:
        for woken in route.watchers.get(number, ()):
            _wake(woken, True)


def _wake(woken: "asyncio.Future[bool]", has_ended: bool) -> None:
    if not woken.done():
        woken.set_result(has_ended)
