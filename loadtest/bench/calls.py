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
from .figures import Rows, compared, duration, headline, measured, megabytes, throughput
from .harness import WORKERS, Contender, race, timed
from .mapreduce import LINES, corpus_file


def tiny_map() -> Rows:
    items = range(2000)
    with treadle.local(WORKERS) as client, ProcessPoolExecutor(WORKERS) as pool:
        medians = race(
            "map of 2,000 tiny calls",
            {
                "Treadle": timed(lambda: client.map(workloads.tiny, items).result()),
                "The pool": timed(lambda: list(pool.map(workloads.tiny, items))),
                "The pool with `chunksize=500`": timed(
                    lambda: list(pool.map(workloads.tiny, items, chunksize=500))
                ),
                "A sequential loop": timed(lambda: list(map(workloads.tiny, items))),
            },
            rounds=15,
        )
    yield from compared("A map of 2,000 tiny calls", medians.pop("Treadle"), medians)


def durable_jobs() -> Rows:
    items = range(20_000)
    with treadle.local(WORKERS) as client, ProcessPoolExecutor(WORKERS) as pool:

        def ours() -> list[object]:
            return [job.result() for job in client.submit_many(workloads.noop, items)]

        def theirs() -> list[object]:
            return [each.result() for each in [pool.submit(workloads.noop, i) for i in items]]

        rivals = {"Treadle, submit_many": timed(ours), "ProcessPoolExecutor, submit": timed(theirs)}
        treadle_time, pool_time = race("20,000 no-op jobs, to their results", rivals).values()
    work = "20,000 jobs by `submit_many`, to their results"
    yield throughput(work, len(items), treadle_time, "The pool, which stores nothing", pool_time)
    work = "No-op jobs by `submit_many`, each stored durably"
    yield headline(work, "`ProcessPoolExecutor`", pool_time / treadle_time)


def cpu_bound() -> Rows:
    items = [300_000] * 64
    with contextlib.ExitStack() as stack:
        one, two = (
            stack.enter_context(treadle.Executor(workers, runtime="threads"))
            for workers in (1, WORKERS)
        )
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
    others = {"Treadle with 1 worker": alone, "The pool, on 3.14t": pooled}
    yield from compared(f"{len(items)} CPU-bound calls", together, others)


def engine_host() -> Rows:
    with (
        treadle.local(WORKERS) as hosted,
        treadle.local(WORKERS, embedded=True) as embedded,
        corpus_file(LINES) as path,
    ):
        works: dict[str, Callable[[treadle.Client], treadle.Job]] = {
            "A map of 64 CPU-bound calls": lambda it: it.map(workloads.crunch, [300_000] * 64),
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
            yield from compared(title, ours, {"Treadle with `--embedded`": theirs})


def long_queue() -> Rows:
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
    yield measured(f"{title}: the daemon's peak memory", megabytes(max(peaks)))
    yield measured(f"{title}: from a launch after `kill -9` to the first answer", duration(seconds))


def crashes() -> Rows:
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
    rate = f"{len(items) / seconds:,.0f} jobs a second"
    yield measured("2,000 no-op jobs, of which 1% abort their engine", rate)
