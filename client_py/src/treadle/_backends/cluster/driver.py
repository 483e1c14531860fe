"""Takes one job through its stages, each a graph that Dask places, moves and recovers.

    scans of the files -> splits -> for a MapReduce: cut, pool and pick -> merges

Between stages only summaries come here. It all runs on the Dask client's own event loop.
"""

import asyncio
import concurrent.futures
import contextlib
import operator
import pickle
import zlib
from collections.abc import AsyncIterator, Awaitable, Hashable, Iterable, Sequence
from typing import Any

import distributed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from treadle import _pickling
from treadle._backends.submission import function_of, source_of
from treadle._errors import SerializationError, TreadleError
from treadle._status import to_status
from treadle._version import __version__
from treadle.v1 import job_pb2, payload_pb2

from . import shuffle
from .broadcasts import Broadcasts
from .input_splits import MAX_ITEM_BYTES, InputSplit, Splitter
from .messages import Summary, TaskSpec
from .record import Errors, Part, Record
from .worker_plugin import PLUGINS

# Partitions are finer than merges, which are cut once the partitions' sizes are known.
_PARTITIONS_PER_SPLIT = 4
_MAX_PARTITIONS = 1 << 14
_MERGE_BYTES = 4 << 20


class _Ended(Exception):
    def __init__(self, failure: job_pb2.Failure) -> None:
        self.failure = failure


def failure_of(error: BaseException) -> job_pb2.Failure:
    """For what Dask or a host has raised, rather than the job."""
    if isinstance(error, distributed.KilledWorker):
        return job_pb2.Failure(kind=job_pb2.FAILURE_KIND_CRASHED, message=str(error))
    if isinstance(error, concurrent.futures.CancelledError):
        error = TreadleError(f"Dask has dropped the job's tasks: {error}")
    elif (
        type(error) is ImportError
    ):  # The worker plugin's, which cannot count on having our errors.
        error = TreadleError(str(error))
    failure = job_pb2.Failure(
        kind=job_pb2.FAILURE_KIND_EXCEPTION, type_name=type(error).__name__, message=str(error)
    )
    with contextlib.suppress(SerializationError):
        failure.exception.CopyFrom(_payload_of(_pickling.dump(error, "the error")))
    return failure


def _payload_of(data: bytes) -> payload_pb2.Payload:
    return payload_pb2.Payload(
        codec=payload_pb2.CODEC_PICKLE,
        python_version=_pickling.PYTHON_VERSION,
        data=payload_pb2.Data(embedded=data),
    )


class Driver:
    """Other threads may use `record` and `ended`, and call `cancel`."""

    def __init__(self, dask: Any, client: str, spec: job_pb2.JobSpec) -> None:
        self.record = Record(spec, lambda: dask.status != "closed")
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        # Its own, and its sources': any part may have to be made again.
        self.broadcasts: list[Broadcasts] = []
        self._dask = dask
        self._client = client
        self._spec = spec
        self._news: asyncio.Queue[tuple[int, asyncio.Future[Any]] | None] = asyncio.Queue()
        self._graph: dict[Hashable, Any] = {}
        self._tasks = 0
        self._futures: dict[Hashable, Any] = {}  # Those that must not outlast the job.
        self._done: dict[int, int] = {}  # By split.
        self._done_in_ended_splits = 0

    def start(self, workers: int, splits: int | None, source: "Driver | None") -> None:
        self._dask.loop.add_callback(self._drive, workers, splits, source)

    def cancel(self) -> None:
        self._dask.loop.add_callback(self._news.put_nowait, None)

    def note_progress(self, split: int | None, done: int) -> None:
        with self.record as job:
            if job.state == job_pb2.JOB_STATE_QUEUED:
                job.state, job.attempts = job_pb2.JOB_STATE_RUNNING, 1
                job.start_time.GetCurrentTime()
            before = 0 if split is None else self._done.get(split, 0)
            if split is not None and done > before and job.state == job_pb2.JOB_STATE_RUNNING:
                self._done[split] = done
                job.done += done - before

    async def _drive(self, workers: int, splits: int | None, source: "Driver | None") -> None:
        failure = None
        try:
            if self._spec.HasField("call"):
                await self._run_call()
            else:
                hosts = max(len(await self._dask.nthreads()), 1)
                await self._run_wide(Splitter(self.record.job.kind, hosts, workers, splits), source)
        except _Ended as ended:
            failure = ended.failure
        except Exception as error:
            failure = failure_of(error)
        is_cancelled = failure is not None and failure.kind == job_pb2.FAILURE_KIND_CANCELLED
        if failure is not None:
            with contextlib.suppress(Exception):  # Without a scheduler they stop by themselves.
                await self._stop_tasks(wait=is_cancelled)
        self._futures, self._graph, self._spec = {}, {}, job_pb2.JobSpec()
        with self.record as job:
            job.finish_time.GetCurrentTime()
            job.state = job_pb2.JOB_STATE_SUCCEEDED
            if failure is not None:
                job.failure.CopyFrom(failure)
                job.done = self._done_in_ended_splits
                job.state = (
                    job_pb2.JOB_STATE_CANCELLED if is_cancelled else job_pb2.JOB_STATE_FAILED
                )
        self.ended.set_result(None)

    async def _stop_tasks(self, *, wait: bool) -> None:
        # Cancelling one that has finished would take the task that keeps its errors with it.
        await self._dask.cancel([it for it in self._futures.values() if not it.done()])
        if wait:
            await self._dask.run(
                PLUGINS.ask, __version__, "stop", self.record.id, on_error="ignore"
            )

    async def _run_call(self) -> None:
        with self.record as job:
            job.total = 1
        key = self._add("call", "run", [], self._task_spec(self._spec))
        async for _, summary in self._summaries([key], [self._add_summary(key)]):
            status = self._accept(summary, 0)
            self._require_success(status)
            self._keep(key, 0, 1, summary, status)

    async def _run_wide(self, splitter: Splitter, source: "Driver | None") -> None:
        splits = await self._cut(splitter, source)
        source_of(self._spec).Clear()
        with self.record as job:
            job.total = sum(split.items for split in splits)
        is_map = self._spec.HasField("map")
        partitions = min(_PARTITIONS_PER_SPLIT * max(len(splits), splitter.hosts), _MAX_PARTITIONS)

        keys: list[Hashable] = []
        summaries: list[Hashable] = []
        firsts, unsent = [0], 0
        for number, split in enumerate(splits):
            spec = self._spec_with(split.source)
            spec.share.first_item, spec.share.number = firsts[-1], number
            spec.share.partitions = 0 if is_map else partitions
            task, after = self._task_spec(spec), [] if split.after is None else [split.after]
            if (unsent := unsent + len(task["spec"])) > 2 * MAX_ITEM_BYTES:
                self._submit([*keys, *summaries])
                unsent = len(task["spec"])
            keys.append(self._add("map", "follow" if after else "run", after, task))
            summaries.append(self._add_summary(keys[-1]))
            firsts.append(firsts[-1] + split.items)
        del splits

        sizes, unplaced_type = [0] * partitions, ""
        async for number, summary in self._summaries(keys, summaries):
            status = self._accept(summary, number)
            await self._keep_errors(keys[number], number, status.failed_items)
            if is_map:
                span = firsts[number + 1] - firsts[number]
                self._keep(keys[number], firsts[number], span, summary, status)
            self._require_success(status)
            unplaced_type = unplaced_type or summary["unplaced_type"]
            for partition, size in summary["sizes"].items():
                sizes[partition] += size
        if unplaced_type:
            with self.record as job:
                job.warning = (
                    f"its keys hold a {unplaced_type}, which has its own __eq__, so one host has "
                    "merged them all; tuples and frozen dataclasses are spread over the hosts"
                )
        count = 1 if unplaced_type else max(splitter.hosts, sum(sizes) // _MERGE_BYTES)
        await self._merge(keys, shuffle.balance(sizes, count))

    async def _merge(self, splits: Sequence[Hashable], merges: Sequence[range]) -> None:
        def add(method: str, inputs: Sequence[Hashable], *args: int) -> Hashable:
            # Dask takes a large group of tasks with few inputs for roots, and runs them anywhere,
            # which would move whole splits. So each input's cuts are a group to themselves.
            group = "" if method == "pool" else f"{zlib.crc32(repr(inputs[0]).encode()):08x}"
            return self._add(method, method, inputs, *args, group=group)

        task = self._task_spec(self._spec_with(job_pb2.Source(pieces=job_pb2.Pieces())))
        keys = [self._add("merge", "merge", it, task) for it in shuffle.route(splits, merges, add)]
        async for number, summary in self._summaries(keys, list(map(self._add_summary, keys))):
            self._require_success(status := self._accept(summary, None))
            self._keep(keys[number], len(self.record.parts), 1, summary, status)

    async def _cut(self, splitter: Splitter, earlier: "Driver | None") -> list[InputSplit]:
        source = source_of(self._spec)
        if earlier is not None:
            return await self._follow(earlier)
        if source.HasField("files"):
            return await self._scan(list(splitter.cut_files(source.files)))
        if source.HasField("range"):
            return list(splitter.cut_range(source.range))
        return list(splitter.cut_items(source.items))

    async def _follow(self, earlier: "Driver") -> list[InputSplit]:
        await self._one(asyncio.wrap_future(earlier.ended))
        job = earlier.record.status()
        if job.state != job_pb2.JOB_STATE_SUCCEEDED:
            raise TreadleError(
                f"its source, job {job.id}, has not succeeded: {to_status(job).error}"
            )
        source = job_pb2.Source(batches=job_pb2.Batches(job_id=job.id, kind=job.kind))
        parts = (part for _, part in sorted(earlier.record.parts.items()) if part.items)
        return [InputSplit(source, part.items, part.future.key) for part in parts]

    async def _scan(self, stretches: list[job_pb2.Files]) -> list[InputSplit]:
        """Counts their items, so that each has its index. All are counted at once, as if a record
        began at each cut; one for which that was wrong is counted again from where one does."""
        futures = self._submit(list(map(self._add_scan, stretches)))
        guesses = {number: answer async for number, answer in self._each(futures)}
        splits = []
        position = line = 0
        is_whole = False
        for number, files in enumerate(stretches):
            (summary, scans), head = guesses[number], files.files[0].extent
            if head.start and not is_whole and not (scans and scans[0]["start"] == position):
                head.start, head.first_line = position, line
                summary, scans = await self._one(*self._submit([self._add_scan(files)]))
            self._require_success(job_pb2.Job.FromString(summary["job"]))
            for file, scan in zip(files.files, scans, strict=True):
                if file.extent.start == 0:
                    line, is_whole = scan["first_line"], bool(scan["is_whole"])
                if not is_whole:
                    file.extent.start, file.extent.end = scan["start"], scan["end"]
                    file.extent.first_line = line
                position, line = scan["end"], line + scan["lines"]
            if items := sum(scan["items"] for scan in scans):
                splits.append(InputSplit(job_pb2.Source(files=files), items))
        self._futures.clear()
        return splits

    def _add_scan(self, files: job_pb2.Files) -> Hashable:
        options = self._spec.options
        spec = job_pb2.JobSpec(
            options=job_pb2.JobOptions(name=options.name, priority=options.priority),
            map=job_pb2.Map(
                function=_payload_of(pickle.dumps(dict)), source=job_pb2.Source(files=files)
            ),
        )
        spec.map.source.files.survey = True
        spec.map.function.bundle = function_of(self._spec).bundle  # So that one engine does both.
        return self._add("scan", "scan", [], self._task_spec(spec))

    def _accept(self, summary: Summary, split: int | None) -> job_pb2.Job:
        status = job_pb2.Job.FromString(summary["job"])
        self.note_progress(split, status.done)
        self._done_in_ended_splits += 0 if split is None else status.done
        with self.record as job:
            self.record.write_log(summary["log"])
            job.attempts = max(job.attempts, status.attempts)
            job.warning = job.warning or status.warning
        return status

    def _require_success(self, status: job_pb2.Job) -> None:
        if status.state != job_pb2.JOB_STATE_SUCCEEDED:
            raise _Ended(status.failure)

    def _keep(
        self, key: Hashable, position: int, span: int, summary: Summary, status: job_pb2.Job
    ) -> None:
        is_whole = status.state == job_pb2.JOB_STATE_SUCCEEDED
        with self.record:
            self.record.parts[position] = Part(
                self._futures.pop(key), span, summary["items"], is_whole
            )

    async def _keep_errors(self, key: Hashable, split: int, count: int) -> None:
        """Each split keeps to `max_errors` by itself. Here it is applied to them all."""
        if not count:
            return
        (future,) = self._submit([self._add_field(key, "errors")])
        del self._futures[future.key]
        options, room = self._spec.options, count
        with self.record as job:
            if options.HasField("max_errors"):
                room = min(count, options.max_errors - job.failed_items)
            job.failed_items += room
            self.record.errors[split] = Errors(future, room)
        if room < count:
            raise _Ended(job_pb2.Failure.FromString((await future)[room]))

    def _spec_with(self, source: job_pb2.Source) -> job_pb2.JobSpec:
        spec = job_pb2.JobSpec()
        spec.CopyFrom(self._spec)
        source_of(spec).CopyFrom(source)
        return spec

    def _task_spec(self, spec: job_pb2.JobSpec) -> TaskSpec:
        return TaskSpec(client=self._client, job_id=self.record.id, spec=spec.SerializeToString())

    def _add(
        self, stage: str, method: str, inputs: Iterable[Hashable], *args: Any, group: str = ""
    ) -> Hashable:
        key = self._new_key(stage, group)
        refs = map(TaskRef, inputs)
        self._graph[key] = Task(key, PLUGINS.perform, __version__, method, *args, *refs)
        return key

    def _add_summary(self, outcome: Hashable) -> Hashable:
        return self._add_field(outcome, "summary")

    def _add_field(self, outcome: Hashable, field: str) -> Hashable:
        key = self._new_key(field, f"{self._tasks:x}")
        self._graph[key] = Task(key, operator.getitem, TaskRef(outcome), field)
        return key

    def _new_key(self, stage: str, group: str) -> Hashable:
        self._tasks += 1
        return f"treadle_{stage}-{self.record.id}{group}", self._tasks

    def _submit(self, keys: Sequence[Hashable]) -> list[Any]:
        """Hands Dask the tasks that have been added. Returns the futures of those keys."""
        if new := [key for key in keys if key not in self._futures]:
            # Left to Dask's order, a map's first split would run last, and nothing would stream.
            base = self._spec.options.priority
            in_order = {"priority": lambda key: base - key[1] / 2**32}
            layer, self._graph = MaterializedLayer(self._graph, annotations=in_order), {}
            graph = HighLevelGraph({"treadle": layer}, {"treadle": set()})
            futures = self._dask.get(graph, new, sync=False)
            self._futures.update(zip(new, futures, strict=True))
        return [self._futures[key] for key in keys]

    async def _summaries(
        self, keys: Sequence[Hashable], summaries: Sequence[Hashable]
    ) -> AsyncIterator[tuple[int, Summary]]:
        self._submit([*keys, *summaries])
        async for number, summary in self._each(self._submit(summaries)):
            del self._futures[summaries[number]]
            yield number, summary

    async def _one(self, awaitable: Awaitable[Any]) -> Any:
        (only,) = [value async for _, value in self._each([awaitable])]
        return only

    async def _each(self, awaitables: list[Awaitable[Any]]) -> AsyncIterator[tuple[int, Any]]:
        """Their values as they come, unless the job is cancelled.

        The waits themselves are never cancelled, since Dask's gathers share their requests.
        """

        def watch(number: int, awaitable: Awaitable[Any]) -> None:
            def tell(waited: asyncio.Future[Any]) -> None:
                if not waited.cancelled():
                    waited.exception()  # Nobody may be left to ask for it.
                self._news.put_nowait((number, waited))

            asyncio.ensure_future(awaitable).add_done_callback(tell)

        count = len(awaitables)
        while awaitables:
            watch(len(awaitables) - 1, awaitables.pop())
        for _ in range(count):
            if (news := await self._news.get()) is None:
                kind = job_pb2.FAILURE_KIND_CANCELLED
                raise _Ended(job_pb2.Failure(kind=kind, message="the job was cancelled"))
            if news[1].cancelled():
                raise concurrent.futures.CancelledError
            yield news[0], news[1].result()
