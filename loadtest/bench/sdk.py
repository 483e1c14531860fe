"""A shared array, a vast map and seeds, against a process pool."""

import itertools
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil

import treadle
from loadtest import workloads

from . import arrays, processes
from .figures import Rows, compared, duration, measured, megabytes, ratio
from .harness import WORKERS, Contender, race, timed


def shared_array() -> Rows:
    array, starts, edits = np.ones(12_500_000), range(1, 101), itertools.count()
    with treadle.local(WORKERS) as client:

        def ours() -> list[float]:
            array[0] = next(edits)  # So that the daemon does not have it already. No task reads it.
            with client.executor() as pool:
                shared = itertools.repeat(client.put(array).ref)
                return list(pool.map(arrays.scan, shared, starts))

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
    work = "100 tasks that each scan a 100 MB array"
    yield from compared(work, our_time, {"The pool": their_time})
    yield measured("The engine's growth, against the array's size", ratio(growth / array.nbytes))


def vast_map() -> Rows:
    items = range(10_000_000)
    with treadle.local(WORKERS) as client, ProcessPoolExecutor(WORKERS) as pool:

        def chunked(size: int) -> Contender:
            return timed(lambda: sum(pool.map(workloads.noop, items, chunksize=size)))

        ours = timed(lambda: sum(client.map(workloads.noop, items)))
        ours()
        engine = processes.engine(client)
        peaks = [
            processes.memory(each, "VmHWM")
            for each in (psutil.Process(), processes.daemon(), engine)
        ]
        rivals = {f"ProcessPoolExecutor, chunksize={n}": chunked(n) for n in (3000, 10**4, 10**5)}
        our_time, *their_times = race(
            "map of ten million no-ops, summed as they come", {"Treadle": ours, **rivals}, 5
        ).values()
    yield from compared("A map of ten million no-ops", our_time, {"The pool": min(their_times)})
    what = "The long map's peak memory in the client, the daemon and the engine"
    yield measured(what, megabytes(*peaks))


def seeds() -> Rows:
    items = range(50_000)
    draws = {
        "no draw": lambda _: 0.5,
        "`current().random`": lambda _: treadle.current().random.random(),
        "`current().rng`": lambda _: treadle.current().rng.random(),
    }
    with treadle.local(WORKERS) as client:

        def seeded(name: str) -> Contender:
            return timed(lambda: client.options(seed=1).map(draws[name], items).result(), len)

        medians = race("map of 50,000 seeded items", {name: seeded(name) for name in draws}, 5)
    for name, seconds in medians.items():
        each = duration(seconds * WORKERS / len(items))
        yield measured(f"A worker's time for an item of a seeded map, with {name}", each)
