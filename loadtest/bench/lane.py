"""The lane against a process pool. As a program, it measures the Python that runs it."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import treadle
from loadtest import workloads

from .harness import WORKERS, Contender, judge, race, timed

_POOL = "ProcessPoolExecutor"
_ROUNDS = 15

Submit = Callable[..., Any]


def lane() -> None:
    with treadle.local(1) as client:
        free_threaded = client.submit(lambda: sys.executable).result()
    path = os.pathsep.join([str(Path(treadle.__file__).parent.parent), os.getcwd()])
    for python in (free_threaded, sys.executable):
        subprocess.run([python, "-m", __name__], env={**os.environ, "PYTHONPATH": path}, check=True)


def _compare(title: str, count: int, rivals: dict[str, Contender], targets: dict[str, int]) -> None:
    medians = race(f"{count:,} {title}", rivals, _ROUNDS)
    for name, seconds in medians.items():
        ratio = medians[_POOL] / seconds
        what = f"{name}, {seconds / count * 1e6:.2f} µs each"
        if name in targets:
            judge(what, ratio, "x", at_least=targets[name])
        else:
            print(f"  => {what}: {ratio:.2f}x")


def _one_worker() -> None:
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

        _compare(
            "round trips of a no-op",
            2000,
            rivals(lambda submit: [submit(noop, i).result() for i in range(2000)]),
            {"durable=False": 100, "Executor": 15},
        )
        _compare(
            "pipelined no-ops",
            5000,
            rivals(lambda submit: [it.result() for it in [submit(noop, i) for i in range(5000)]]),
            {"durable=False": 100},
        )
        _compare("round trips of an 8 KB array", 1000, rivals(arrays), {"durable=False": 40})

        def after_a_pause() -> tuple[float, Any]:
            time.sleep(1.5)
            return timed(lambda: spinning.options(durable=False).submit(noop, 1).result())()

        race("The first task after the lane has closed", {"durable=False": after_a_pause}, 5)


def _tiny_map() -> None:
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
            "Executor.map": mapped(futures),
            "Executor.map, chunksize=250": mapped(futures, 250),
            "client.map, durable=False": timed(lambda: view.map(tiny, items).result()),
        }
        loop = {"sequential loop": timed(lambda: list(map(tiny, items)))}
        medians = race("map of 2,000 tiny calls", {**ours, **pools, **loop}, rounds=31)
    bare, best = medians["sequential loop"] / WORKERS, min(medians[name] for name in pools)
    for name in ours:
        judge(f"{name}, in the loop's time over {WORKERS}", medians[name] / bare, "x", at_most=2)
        judge(f"{name}, against the best chunksize", best / medians[name], "x", at_least=1)


if __name__ == "__main__":
    print(f"\n== The lane, on Python {sys.version.split()[0]}{sys.abiflags}")
    _one_worker()
    _tiny_map()
