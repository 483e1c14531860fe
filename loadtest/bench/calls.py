"""Calls: as a map, as durable jobs, on each core, in a long queue, and among crashes."""

import contextlib
import functools
import json
import operator
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import treadle
from loadtest import workloads

from . import peers, processes
from .harness import WORKERS, Contender, judge, race, timed
from .mapreduce import LINES, corpus_file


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
    judge("speed against the pool", pool_time / treadle_time, "x", at_least=4)


def cpu_bound() -> None:
    items = [300_000] * 64
    with contextlib.ExitStack() as stack:
        one, two = (stack.enter_context(treadle.Executor(workers)) for workers in (1, WORKERS))
        python = one.submit(lambda: sys.executable).result()
        elsewhere = stack.enter_context(peers.serving(python))
        ordinary = stack.enter_context(peers.serving(sys.executable))

        def ours(pool: treadle.Executor) -> Contender:
            return timed(lambda: peers.crunch(pool, items), peers.fingerprint)

        alone, together, pooled, _ = race(
            f"{len(items)} CPU-bound calls",
            {
                "Treadle, 1 worker": ours(one),
                f"Treadle, {WORKERS} workers": ours(two),
                "ProcessPoolExecutor, 3.14t": lambda: elsewhere(
                    "crunch", "crunch", json.dumps(items)
                ),
                "(ProcessPoolExecutor, 3.14)": lambda: ordinary(
                    "crunch", "crunch", json.dumps(items)
                ),
            },
            rounds=9,
        ).values()
    judge("from 1 worker to 2", alone / together, "x", at_least=1.85)
    judge("speed against the pool", pooled / together, "x", at_least=1)


def engine_host() -> None:
    with (
        treadle.local(WORKERS) as hosted,
        treadle.local(WORKERS, embedded=True) as embedded,
        corpus_file(LINES) as path,
    ):
        works: dict[str, Callable[[treadle.Client], treadle.Job]] = {
            "64 CPU-bound calls": lambda it: it.map(workloads.crunch, [300_000] * 64),
            "Word count": lambda it: it.map_reduce(
                treadle.lines(path), workloads.emit_words, combine=operator.add
            ),
        }

        def result(work: Callable[[treadle.Client], treadle.Job], client: treadle.Client) -> object:
            return work(client).result()

        for title, work in works.items():
            hosts = {"in python3.14t": hosted, "--embedded": embedded}
            runs = {name: timed(functools.partial(result, work, it)) for name, it in hosts.items()}
            ours, theirs = race(f"{title}, by the engine's host", runs, rounds=9).values()
            print(f"  => the embedded engine takes {theirs / ours - 1:+.0%}")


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
