"""Small calls: as a map, as durable jobs, in a long queue, and among crashes."""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import treadle
from loadtest import workloads

from . import processes
from .harness import WORKERS, judge, race, timed


def tiny_map() -> None:
    items = range(2000)
    with treadle.local(WORKERS) as client, ProcessPoolExecutor(WORKERS) as pool:
        medians = race(
            "map of 2,000 tiny calls",
            {
                "Treadle": timed(lambda: client.map(workloads.tiny, items).result()),
                "ProcessPoolExecutor, default": timed(
                    lambda: list(pool.map(workloads.tiny, items))
                ),
                "ProcessPoolExecutor, chunksize=500": timed(
                    lambda: list(pool.map(workloads.tiny, items, chunksize=500))
                ),
                "sequential loop": timed(lambda: list(map(workloads.tiny, items))),
            },
            rounds=15,
        )
    ratio = medians["ProcessPoolExecutor, default"] / medians["Treadle"]
    judge("speed against the default map", ratio, "x", at_least=10)


def durable_jobs() -> None:
    items = range(20_000)
    with treadle.local(WORKERS) as client, ProcessPoolExecutor(WORKERS) as pool:

        def ours() -> list[object]:
            return [job.result() for job in client.submit_many(workloads.noop, items)]

        def theirs() -> list[object]:
            return [each.result() for each in [pool.submit(workloads.noop, i) for i in items]]

        rivals = {"Treadle, submit_many": timed(ours), "ProcessPoolExecutor, submit": timed(theirs)}
        treadle_time, pool_time = race("20,000 no-op jobs, to their results", rivals).values()
    print(f"  {len(items) / treadle_time:,.0f} durable jobs a second")
    judge("speed against the pool", pool_time / treadle_time, "x", at_least=1)


def long_queue() -> None:
    jobs = 100_000
    with tempfile.TemporaryDirectory() as folder:
        with treadle.local(WORKERS, folder) as client:
            client.pause()
            last = client.submit_many(workloads.noop, range(jobs))[-1].id
            peaks = [processes.memory(processes.daemon(), "VmHWM")]
            processes.daemon().kill()

        def restart() -> tuple[float, str]:
            start = time.perf_counter()
            with treadle.local(WORKERS, folder) as client:
                state = client.job(last).status().state
                seconds = time.perf_counter() - start
                peaks.append(processes.memory(processes.daemon(), "VmHWM"))
                processes.daemon().kill()
            return seconds, state

        title = f"{jobs:,} queued jobs"
        (seconds,) = race(title, {"from launch after kill -9 to an answer": restart}, 5).values()
    judge("restart", seconds, " s", at_most=2)
    judge("the daemon's peak memory", max(peaks) / 1e6, " MB", at_most=200)


def crashes() -> None:
    def one_in_a_hundred(number: int) -> int:
        if number % 100 == 50:
            os.abort()
        return number

    items = range(2000)
    with treadle.local(WORKERS) as client:

        def run() -> list[int]:
            crashed = []
            for number, job in enumerate(client.submit_many(one_in_a_hundred, items)):
                try:
                    if job.result() != number:
                        raise SystemExit("a job's value is wrong")
                except treadle.WorkerCrashed:
                    crashed.append(number)
            if crashed != list(items[50::100]):
                raise SystemExit("the wrong jobs failed")
            return crashed

        (seconds,) = race("2,000 jobs, of which 1% abort", {"Treadle": timed(run)}, 5).values()
    print(f"  {len(items) / seconds:,.0f} jobs a second")
