"""The durable queue: against other task queues, for its consumers, and with a large store."""

import contextlib
import functools
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator

import treadle
from loadtest import workloads

from . import task_queues
from .figures import Rows, ratio, throughput
from .harness import WORKERS, Contender, race, timed
from .task_queues import Queue

SYNC = "One sync"
BATCH = 1000


@contextlib.contextmanager
def _daemon() -> Iterator[treadle.Client]:
    with tempfile.TemporaryDirectory() as folder, treadle.local(WORKERS, folder) as client:
        yield client


def _queue_of(client: treadle.Client) -> Queue:
    return Queue(functools.partial(client.submit, workloads.noop), lambda job: job.result())


def _submit_each(queue: Queue, jobs: int) -> list[object]:
    return [queue.result(handle) for handle in [queue.submit(i) for i in range(jobs)]]


def _await_each(queue: Queue, jobs: int) -> list[object]:
    return [queue.result(queue.submit(i)) for i in range(jobs)]


def _submit_many(client: treadle.Client, jobs: int) -> list[object]:
    return [job.result() for job in client.submit_many(workloads.noop, range(jobs))]


def _syncs(folder: str, count: int) -> tuple[float, None]:
    """The cheapest kind: of a page that is written over, so that the file's size stays."""
    page = os.urandom(4096)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(page * count)
        os.fsync(file.fileno())
        start = time.perf_counter()
        for number in range(count):
            os.pwrite(file.fileno(), page, number * len(page))
            os.fdatasync(file.fileno())
        return time.perf_counter() - start, None


def _against_task_queues(title: str, work: Callable[[Queue, int], list[object]], jobs: int) -> Rows:
    def run(queue: Queue) -> tuple[float, object]:
        with queue.running():
            return timed(lambda: work(queue, jobs))()

    with (
        tempfile.TemporaryDirectory() as folder,
        task_queues.all_started(folder) as peers,
        _daemon() as client,
    ):
        queues = {"Treadle": _queue_of(client), **peers}
        rivals: dict[str, Contender] = {
            name: functools.partial(run, queue) for name, queue in queues.items()
        }
        medians = race(
            f"{title}: {jobs:,} jobs", rivals | {SYNC: lambda: _syncs(folder, jobs)}, rounds=5
        )
    # A queue that polls has run once for each of its intervals.
    best = {
        column: min(seconds for name, seconds in medians.items() if name.startswith(column))
        for column in ("Treadle", "Huey", "Dramatiq", "Celery", SYNC)
    }
    times = {column: f"{seconds / jobs * 1000:.2f} ms" for column, seconds in best.items()}
    speed = min(medians[name] for name in peers) / medians["Treadle"]
    yield {"Work": title, **times, "Speed against the best": ratio(speed)}


def one_by_one(jobs: int = 2000) -> Rows:
    return _against_task_queues("One by one", _submit_each, jobs)


def round_trip(jobs: int = 300) -> Rows:
    return _against_task_queues("A round trip", _await_each, jobs)


def take_results(jobs: int = 20_000) -> Rows:
    def singly(results: treadle.Results) -> Iterator[int]:
        for job in results:
            yield job.result()
            job.ack()

    def in_batches(size: int, results: treadle.Results) -> Iterator[int]:
        for batch in results.batches(size):
            yield from (job.result() for job in batch)
            batch.ack()

    with _daemon() as client:

        def run(take: Callable[[treadle.Results], Iterator[int]]) -> tuple[float, object]:
            _submit_many(client.options(queue="taken"), jobs)
            return timed(lambda: list(take(client.results("taken", timeout=0))), sorted)()

        takers: dict[str, Callable[[treadle.Results], Iterator[int]]] = {"one at a time": singly}
        for size in (100, BATCH):
            takers[f"batches({size})"] = functools.partial(in_batches, size)
        medians = race(
            f"taking, reading and acknowledging {jobs:,} results",
            {name: functools.partial(run, take) for name, take in takers.items()},
            rounds=5,
        )
    work = f"Taking, reading and acknowledging {jobs:,} results, by `batches({BATCH})`"
    singly_time, batched_time = medians["one at a time"], medians[f"batches({BATCH})"]
    yield throughput(work, jobs, batched_time, "One at a time", singly_time)


def large_store(finished: int = 1_000_000, jobs: int = 20_000) -> Rows:
    Work = Callable[[treadle.Client], list[object]]
    works: dict[tuple[int, str], Work] = {
        (jobs, "by `submit_many`"): lambda it: _submit_many(it, jobs),
        (jobs // 10, "one by one"): lambda it: _submit_each(_queue_of(it), jobs // 10),
    }

    def on_a_new_store(work: Work) -> tuple[float, object]:
        with _daemon() as client:
            work(client)  # Syncs are slower until its log has grown to the usual length.
            return timed(lambda: work(client))()

    with _daemon() as full:
        oldest = full.submit(workloads.noop, 1)
        for part in itertools.batched(range(finished), jobs, strict=False):
            _submit_many(full, len(part))
        for (count, how), work in works.items():
            title = f"A large store: {count:,} jobs {how}"
            rivals: dict[str, Contender] = {
                "a new store": functools.partial(on_a_new_store, work),
                f"a store of {finished:,} finished jobs": timed(functools.partial(work, full)),
            }
            new, large = race(title, rivals).values()
            yield throughput(title, count, large, "A new store", new)
        if oldest.result() != 1:
            raise SystemExit("the store has not kept its jobs")
