"""The lane against a process pool. As a program, it measures the Python that runs it,
and writes its rows as JSON to the file that its argument names.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import treadle
from loadtest import workloads

from .figures import Rows, duration, headline, ratio
from .harness import WORKERS, Contender, race, timed

_POOL = "ProcessPoolExecutor"
_ROUNDS = 15
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}{sys.abiflags}"
_IS_FREE_THREADED = "t" in sys.abiflags

Submit = Callable[..., Any]


def lane() -> Rows:
    with treadle.local(1) as client:
        free_threaded = client.submit(lambda: sys.executable).result()
    path = os.pathsep.join([str(Path(treadle.__file__).parent.parent), os.getcwd()])
    for python in (free_threaded, sys.executable):
        with tempfile.NamedTemporaryFile() as file:
            command = [python, "-m", __name__, file.name]
            subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, check=True)
            yield from json.load(file)


def _compare(
    task: str, count: int, rivals: dict[str, Contender], *, is_headline: bool = False
) -> Rows:
    medians = race(f"{task}, {count:,} times", rivals, _ROUNDS)
    pool = medians[_POOL]
    for way, phrase in (("durable=False", "with"), ("Executor", "through")):
        times = {"Spinning": medians[way], "Not spinning": medians[f"{way}, parked"]}
        yield {
            "Client and task": f"{_PYTHON}: {task}, `{way}`",
            "The pool": duration(pool / count),
            **{name: f"{duration(it / count)}, {ratio(pool / it)}" for name, it in times.items()},
        }
        if is_headline:
            work = f"A task's round trip from {_PYTHON}, {phrase} `{way}`"
            yield headline(work, f"`{_POOL}`", pool / medians[way])


def _one_worker() -> Rows:
    noop, array = workloads.noop, np.arange(1024.0)
    with (
        ProcessPoolExecutor(1) as pool,
        treadle.local(1) as spinning,
        treadle.local(1, lane_spin=0) as parked,
        spinning.executor() as futures,
        parked.executor() as parked_futures,
    ):

        def rivals(run: Callable[[Submit], Any], summarize: Any = list) -> dict[str, Contender]:
            ways: dict[str, Submit] = {
                _POOL: pool.submit,
                "durable=False": spinning.options(durable=False).submit,
                "durable=False, parked": parked.options(durable=False).submit,
                "Executor": futures.submit,
                "Executor, parked": parked_futures.submit,
            }
            return {name: timed(functools.partial(run, it), summarize) for name, it in ways.items()}

        def arrays(submit: Submit) -> Any:
            for _ in range(1000):
                back = submit(noop, array).result()
            return back

        round_trips = rivals(lambda submit: [submit(noop, i).result() for i in range(2000)])
        yield from _compare(
            "round trip of a no-op", 2000, round_trips, is_headline=_IS_FREE_THREADED
        )
        pipelined = rivals(
            lambda submit: [it.result() for it in [submit(noop, i) for i in range(5000)]]
        )
        yield from _compare("pipelined no-op", 5000, pipelined)
        yield from _compare("round trip of an 8 KB array", 1000, rivals(arrays))

        def after_a_pause() -> tuple[float, Any]:
            time.sleep(1.5)
            return timed(lambda: spinning.options(durable=False).submit(noop, 1).result())()

        title = f"{_PYTHON}: the first task after the lane has closed"
        (seconds,) = race(title, {"durable=False": after_a_pause}, 5).values()
        yield {"Client and task": title, "Spinning": duration(seconds)}


def _tiny_map() -> Rows:
    items, tiny = range(2000), workloads.tiny
    with (
        ProcessPoolExecutor(WORKERS) as pool,
        treadle.local(WORKERS) as client,
        client.executor() as futures,
    ):

        def mapped(executor: Executor, size: int = 1) -> Contender:
            return timed(lambda: list(executor.map(tiny, items, chunksize=size)))

        view = client.options(durable=False)
        pools = {f"{_POOL}, chunksize={size}": mapped(pool, size) for size in (100, 250, 500, 1000)}
        ours = {
            "`Executor.map`": mapped(futures),
            "`Executor.map` with `chunksize=250`": mapped(futures, 250),
            "`client.map` with `durable=False`": timed(lambda: view.map(tiny, items).result()),
        }
        loop = {"a sequential loop": timed(lambda: list(map(tiny, items)))}
        medians = race("map of 2,000 tiny calls", {**ours, **pools, **loop}, rounds=31)
    best = min(medians[name] for name in pools)
    for name in ours | loop:
        yield {
            "Client and map": f"{_PYTHON}: {name}",
            "Time": duration(medians[name]),
            "Speed against the pool's best `chunksize`": ratio(best / medians[name]),
        }
    if _IS_FREE_THREADED:
        work = f"`Executor.map` of 2,000 tiny calls from {_PYTHON}"
        yield headline(work, "The pool's best `chunksize`", best / medians["`Executor.map`"])


if __name__ == "__main__":
    print(f"\n== The lane, on Python {sys.version.split()[0]}{sys.abiflags}")
    Path(sys.argv[1]).write_text(json.dumps([*_one_worker(), *_tiny_map()]))
