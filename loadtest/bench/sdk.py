"""A shared array, a vast map and seeds, against a process pool."""

import itertools
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import treadle
from loadtest import workloads

from . import arrays, processes
from .harness import WORKERS, Contender, judge, race, timed


def shared_array() -> None:
    array, starts, edits = np.ones(12_500_000), range(1, 101), itertools.count()
    with treadle.local(WORKERS) as client:

        def ours() -> list[float]:
            array[0] = next(edits)  # So that the daemon does not have it already. No task reads it.
            with client.executor() as pool:
                return list(pool.map(arrays.scan, itertools.repeat(client.put(array)), starts))

        def theirs() -> list[float]:
            with ProcessPoolExecutor(WORKERS, initializer=arrays.keep, initargs=(array,)) as pool:
                return list(pool.map(arrays.scan_kept, starts))

        # Naming `arrays` picks the engine of its bundle, and has that import NumPy.
        engine = psutil.Process(client.submit(lambda _: os.getpid(), arrays.scan).result())
        before = processes.memory(engine, "VmRSS")
        ours()
        growth = processes.memory(engine, "VmHWM") - before
        our_time, their_time = race(
            "100 tasks that each scan one 100 MB array, from handing it over",
            {"Treadle, put": timed(ours), "ProcessPoolExecutor, initializer": timed(theirs)},
        ).values()
    judge("speed against the pool", their_time / our_time, "x", at_least=1)
    judge("the engine's growth, in arrays", growth / array.nbytes, "x", at_most=1.1)


def vast_map() -> None:
    items = range(10_000_000)
    with treadle.local(WORKERS) as client, ProcessPoolExecutor(WORKERS) as pool:

        def chunked(size: int) -> Contender:
            return timed(lambda: sum(pool.map(workloads.noop, items, chunksize=size)))

        ours = timed(lambda: sum(client.map(workloads.noop, items)))
        Path("/proc/self/clear_refs").write_text("5")  # Forgets earlier benchmarks' peak.
        ours()
        engine = processes.engine(client)
        peaks = [
            processes.memory(each, "VmHWM") / 1e6
            for each in (psutil.Process(), processes.daemon(), engine)
        ]
        rivals = {f"ProcessPoolExecutor, chunksize={n}": chunked(n) for n in (3000, 10**4, 10**5)}
        our_time, *their_times = race(
            "map of ten million no-ops, summed as they come", {"Treadle": ours, **rivals}, 5
        ).values()
    judge("speed against the best chunksize", min(their_times) / our_time, "x", at_least=1)
    print("  peak memory: client {:.0f} MB, daemon {:.0f} MB, engine {:.0f} MB".format(*peaks))


def seeds() -> None:
    items = range(50_000)
    draws = {
        "no draw": lambda _: 0.5,
        "current().random": lambda _: treadle.current().random.random(),
        "current().rng": lambda _: treadle.current().rng.random(),
    }
    with treadle.local(WORKERS) as client:

        def seeded(name: str) -> Contender:
            return timed(lambda: client.options(seed=1).map(draws[name], items).result(), len)

        medians = race("map of 50,000 seeded items", {name: seeded(name) for name in draws}, 5)
    for name, seconds in medians.items():
        print(f"  => {name}: {seconds * WORKERS / len(items) * 1e6:.1f} µs of a worker for an item")
