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
from .harness import WORKERS, Contender, judge, race, timed
from .task_queues import Queue

SYNC = "one sync for each job"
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


def _against_task_queues(
    title: str, work: Callable[[Queue, int], list[object]], jobs: int
) -> tuple[float, float]:
    """Returns Treadle's speed against the best peer, and its time for a job in syncs."""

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
        medians = race(title, rivals | {SYNC: lambda: _syncs(folder, jobs)}, rounds=5)
    best = min(peers, key=medians.__getitem__)
    each = (f"{name}: {medians[name] / jobs * 1000:.3f} ms" for name in ("Treadle", best, SYNC))
    print("  for one job:", "; ".join(each))
    return medians[best] / medians["Treadle"], medians["Treadle"] / medians[SYNC]


def one_by_one(jobs: int = 2000) -> None:
    title = f"{jobs:,} no-op jobs submitted one by one, to their results"
    speed, syncs = _against_task_queues(title, _submit_each, jobs)
    judge("speed against the best peer", speed, "x", at_least=2)
    judge("or else, time against one sync a job", syncs, "x", at_most=1.3)


def round_trip(jobs: int = 300) -> None:
    speed, _ = _against_task_queues(f"{jobs:,} round trips", _await_each, jobs)
    judge("speed against the best peer", speed, "x", at_least=2)


def take_results(jobs: int = 20_000) -> None:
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
    print("  a second:", "; ".join(f"{name}: {jobs / it:,.0f}" for name, it in medians.items()))
    ratio = medians["one at a time"] / medians[f"batches({BATCH})"]
    judge("batches against one at a time", ratio, "x", at_least=10)


def large_store(finished: int = 1_000_000, jobs: int = 20_000) -> None:
    Work = Callable[[treadle.Client], list[object]]
    works: dict[str, Work] = {
        f"{jobs:,} no-op jobs by submit_many": lambda it: _submit_many(it, jobs),
        f"{jobs // 10:,} submitted one by one": lambda it: _submit_each(_queue_of(it), jobs // 10),
    }

    def on_a_new_store(work: Work) -> tuple[float, object]:
        with _daemon() as client:
            work(client)  # Syncs are slower until its log has grown to the usual length.
            return timed(lambda: work(client))()

    with _daemon() as full:
        oldest = full.submit(workloads.noop, 1)
        for part in itertools.batched(range(finished), jobs, strict=False):
            _submit_many(full, len(part))
        for title, work in works.items():
            rivals: dict[str, Contender] = {
                "a new store": functools.partial(on_a_new_store, work),
                f"a store of {finished:,} finished jobs": timed(functools.partial(work, full)),
            }
            new, large = race(title, rivals).values()
            judge("speed against a new store", new / large, "x", at_least=0.9)
        if oldest.result() != 1:
            raise SystemExit("the store has not kept its jobs")
