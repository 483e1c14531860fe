"""A call that has been sent through a lane."""

import dataclasses
import json
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from datetime import datetime, timedelta, timezone
from typing import Any

from treadle._backends.daemon.handle import DaemonHandle
from treadle._backends.extension import Task
from treadle._backends.logs import Chunks, decode_log
from treadle._backends.protocol import JobHandle
from treadle._backends.submission import Submission
from treadle._errors import JobCancelled, TreadleError
from treadle._pickling import Nested
from treadle._rpc.time_limit import TimeLimit, time_left
from treadle._rpc.waiter import THREAD, Waiter, block_on
from treadle._status import ItemError, JobState, JobStatus
from treadle._worker.lane_runner import LaneRunner

from .route import Route

_LOG_POLL_SECONDS = 0.05


class LaneHandle(JobHandle):
    """Once the call has had to become a stored job, that one answers for it."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._route: Route = task._route

    @property
    def id(self) -> str:  # type: ignore[override]
        route = self._route
        job_id = route.runner.id_of(route.native.number(self.task))
        route.daemon.lane_tasks[job_id] = self.task
        return job_id

    async def status(self, waiter: Waiter) -> JobStatus:
        route, task = self._route, self.task
        has_ended = route.caller.wait(task, 0, None)
        submitted, ended, seconds = route.native.times(task)
        has_started = route.caller.has_started(task)
        if (stored := self._stored()) is not None:
            status = await stored.status(waiter)
            return dataclasses.replace(status, id=self.id, attempts=status.attempts + has_started)
        state, error = JobState.RUNNING if has_started else JobState.QUEUED, None
        if has_ended:
            state, error = await waiter.run(self._ending)
        options, finished_at = route.owner.options, _to_time(ended) if ended else None
        return JobStatus(
            id=self.id,
            name=options.name or route.native.function(task)[3],
            kind="call",
            state=state,
            queue=options.queue,
            priority=options.priority,
            attempts=int(has_started),
            done=int(state == JobState.SUCCEEDED),
            total=1,
            failed_items=0,
            meta=json.loads(route.job.spec.options.meta_json or "null"),
            deliveries=0,
            submitted_at=_to_time(submitted),
            started_at=finished_at and finished_at - timedelta(seconds=seconds),
            finished_at=finished_at,
            error=error,
            warning=None,
            runtime=route.job.placement.runtime,
            runtime_reason=route.job.placement.explain(),
        )

    async def result(self, waiter: Waiter, deadline: float | None, progress: bool) -> Any:
        if not await self._ends(waiter, time_left(deadline)):
            raise TimeoutError(f"job {self.id} has not finished yet")
        if (stored := self._stored()) is not None:
            return await stored.result(waiter, deadline, progress)
        fate, content = self._route.native.outcome(self.task)
        if fate == "value":
            return content
        with TimeLimit(deadline):
            return await waiter.unless_overdue(waiter.run(self._route.value_of, fate, content))

    async def logs(self, waiter: Waiter, follow: bool) -> AsyncGenerator[str, None]:
        async with aclosing(decode_log(self._read_output(waiter, follow))) as pieces:
            async for piece in pieces:
                yield piece
        if (stored := self._stored()) is not None:
            async with aclosing(stored.logs(waiter, follow)) as pieces:
                async for piece in pieces:
                    yield piece

    async def cancel(self, waiter: Waiter, *, wait: bool = True) -> bool:
        self._route.caller.cancel(self.task)
        await self._ends(waiter, None)  # It may be on its way to becoming a stored job.
        if (stored := self._stored()) is not None:
            return await stored.cancel(waiter, wait=wait)
        return self._route.native.fate(self.task) == "cancelled"

    def retry(self) -> None:
        if (stored := self._stored()) is not None:
            stored.retry()
        elif (state := block_on(self.status(THREAD)).state) == JobState.SUCCEEDED:
            raise TreadleError("the job succeeded, so there is nothing to retry")
        elif state in (JobState.FAILED, JobState.CANCELLED):
            self.task._retried = store(self._route, self.task)

    def errors(self) -> Iterator[ItemError]:
        return iter(())

    def profile(self) -> None:
        """The timeline has the lane's spans, not each task's."""

    def ack(self) -> bool:
        return True  # It is on no result queue.

    def nack(self, delay: float) -> bool:
        return True

    async def _ends(self, waiter: Waiter, seconds: float | None) -> bool:
        if waiter.blocks:
            return self._route.caller.wait(self.task, seconds, None)
        from .event_loop import task_ends  # Only asyncio's client pays for importing that.

        waiter.check_usable()
        return await task_ends(self._route, self.task, seconds)

    async def _read_output(self, waiter: Waiter, follow: bool) -> Chunks:
        caller = self._route.caller
        while True:
            is_last = caller.wait(self.task, 0, None) or not follow
            offset, text = caller.output(self.task)
            yield offset, text
            if is_last:
                return
            if waiter.blocks:
                caller.wait(self.task, None, offset + len(text))
            else:
                await self._ends(waiter, _LOG_POLL_SECONDS)

    def _stored(self) -> DaemonHandle | None:
        handle = self.task._retried or self._route.elsewhere(self.task)
        return handle if isinstance(handle, DaemonHandle) else None

    def _ending(self) -> tuple[JobState, str | None]:
        route = self._route
        if route.native.fate(self.task) not in ("value", "pickle"):
            try:
                route.value_of(*route.native.outcome(self.task))
            except JobCancelled as error:
                return JobState.CANCELLED, str(error)
            except Exception as error:
                return JobState.FAILED, f"{type(error).__name__}: {error}".partition("\n")[0]
        return JobState.SUCCEEDED, None


def store(route: Route, task: Task) -> DaemonHandle:
    """Submits the task as a job of its own."""
    _, data, _, name = route.native.function(task)
    options = dataclasses.replace(route.owner.options, name=route.owner.options.name or name)
    job = Submission(
        route.daemon, options, LaneRunner, state=route.job.state, placement=route.job.placement
    )
    job.needs.add(route.job.needs)
    job.pack(job.spec.call.function, job.prepared(Nested(data)), "the function")
    job.pack(job.spec.call.arguments, route.arguments_of(task), "the arguments")
    return DaemonHandle(route.daemon, job.submit())


def _to_time(monotonic_ns: int) -> datetime:
    ago = (time.monotonic_ns() - monotonic_ns) / 1e9
    return datetime.now(timezone.utc) - timedelta(seconds=ago)
