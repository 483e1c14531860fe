"""Worker processes against a process pool of the same Python, from the installed wheels.

As a program, it measures the Python that runs it, and writes its rows as JSON to the file that its
first argument names. Further arguments choose among its parts.
"""

import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import treadle
from loadtest import workloads

from . import ordinary_jobs, peers
from .figures import Row, Rows, duration, ratio
from .harness import WORKERS, Contender, race, timed, until_it_prints

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_OLDER = Path(".envs/old-packages/bin/python")
_FIRST_RESULT = f"""
{{}}
if __name__ == "__main__":
    print({{}}({WORKERS}{{}}).submit(abs, -1).result())
"""

Submit = Callable[..., Any]


def own_python() -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        packages, rows = Path(folder, "site-packages"), Path(folder, "rows")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
        wheels = list(Path("dist").glob("*.whl"))
        subprocess.run(
            [*pip, "--no-deps", "--no-compile", "--target", packages, *wheels], check=True
        )
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(packages), os.getcwd()])}
        for python in (_OLDER.absolute(), sys.executable):
            subprocess.run([python, "-m", __name__, rows], env=variables, check=True)
            yield from json.loads(rows.read_text())


def _row(work: str, cell: str) -> Row:
    return {"Work": work, f"On {_PYTHON}": cell}


def _speed(work: str, ours: Contender, *theirs: Contender, count: int = 1, rounds: int = 15) -> Row:
    """Against the best of `theirs`."""
    rivals = {"Treadle": ours} | {f"the other, way {at + 1}": it for at, it in enumerate(theirs)}
    own, *others = race(f"{_PYTHON}: {work}", rivals, rounds).values()
    return _row(work, f"{duration(own / count)}, {ratio(min(others) / own)}")


def _tasks() -> Rows:
    noop, array = workloads.noop, np.arange(1024.0)

    def round_trips(submit: Submit) -> Contender:
        return timed(lambda: [submit(noop, i).result() for i in range(2000)])

    def pipelined(submit: Submit) -> Contender:
        return timed(lambda: [it.result() for it in [submit(noop, i) for i in range(2000)]])

    def arrays(submit: Submit) -> Contender:
        return timed(lambda: sum(len(submit(noop, array).result()) for _ in range(2000)))

    with (
        ProcessPoolExecutor(WORKERS) as pool,
        treadle.Executor(WORKERS) as executor,
        treadle.local(WORKERS, runtime=True) as client,
    ):
        lane = client.options(durable=False).submit
        works: list[tuple[str, Callable[[Submit], Contender], Submit]] = [
            ("`Executor`: a round trip", round_trips, executor.submit),
            ("`Executor`: a pipelined no-op", pipelined, executor.submit),
            ("`durable=False`: a round trip", round_trips, lane),
            ("`durable=False`: a round trip of an 8 KB array", arrays, lane),
        ]
        for work, run, submit in works:
            yield _speed(work, run(submit), run(pool.submit), count=2000, rounds=9)


def _tiny_map() -> Rows:
    items, tiny = range(2000), workloads.tiny

    def mapped(executor: Executor, size: int = 1) -> Contender:
        return timed(lambda: list(executor.map(tiny, items, chunksize=size)))

    with (
        ProcessPoolExecutor(WORKERS) as pool,
        treadle.Executor(WORKERS) as executor,
        treadle.local(WORKERS, runtime=True) as client,
    ):
        view = client.options(durable=False)
        pools = [mapped(pool, size) for size in (100, 250, 500, 1000)]
        ways = {
            "`Executor.map`": mapped(executor),
            "`client.map` with `durable=False`": timed(lambda: view.map(tiny, items).result()),
        }
        for name, way in ways.items():
            work = f"{name} of 2,000 tiny calls, against the best `chunksize`"
            yield _speed(work, way, *pools, rounds=31)


def _eight_jobs() -> Rows:
    def on_treadle(path: str, mapper: Any, combine: Any) -> Any:
        return client.map_reduce(treadle.lines(path), mapper, combine=combine).result()

    speeds = []
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(WORKERS) as pool,
        treadle.local(WORKERS, runtime=True) as client,
    ):
        ordinary_jobs.write_inputs(folder)
        on_pool = functools.partial(ordinary_jobs.on_pool, pool, WORKERS)
        for name, (file, *functions) in ordinary_jobs.JOBS.items():
            work = str(Path(folder, file)), *functions
            ways: dict[str, Any] = {"Treadle": on_treadle, "ProcessPoolExecutor": on_pool}
            rivals = {
                at: timed(functools.partial(it, *work), peers.digest) for at, it in ways.items()
            }
            ours, theirs = race(f"{_PYTHON}: {name}", rivals, rounds=5).values()
            speeds.append(theirs / ours)
    mean = statistics.geometric_mean(speeds)
    yield _row("The eight ordinary MapReduce jobs, in geometric mean", ratio(mean))
    yield _row("The worst of those eight", ratio(min(speeds)))


def _grid_search() -> Rows:
    import joblib
    from sklearn.datasets import load_digits
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    import treadle.joblib  # noqa: F401

    def search(backend: str) -> list[float]:
        grid = {"C": [0.1, 1, 10], "gamma": [1e-4, 1e-3]}
        with joblib.parallel_config(backend=backend, n_jobs=WORKERS):
            found = GridSearchCV(SVC(), grid).fit(*load_digits(return_X_y=True))
        return list(found.cv_results_["mean_test_score"])

    ways = (timed(functools.partial(search, it)) for it in ("treadle", "loky"))
    yield _speed("A scikit-learn grid search, against loky", *ways, rounds=7)


def _launch() -> Rows:
    imports = "import concurrent.futures as futures, multiprocessing"
    spawn = "futures.ProcessPoolExecutor", ", multiprocessing.get_context('spawn')"
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.py"), Path(folder, "theirs.py")
        ours.write_text(_FIRST_RESULT.format("import treadle", "treadle.Executor", ""))
        theirs.write_text(_FIRST_RESULT.format(imports, *spawn))
        work = "From launch to the first result, against a `spawn` pool"
        yield _speed(work, until_it_prints(str(ours)), until_it_prints(str(theirs)))


def _memory() -> Rows:
    def resident_bytes(executor: Executor) -> int:
        with executor:
            pid = executor.submit(os.getpid).result()
            return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf(
                "SC_PAGESIZE"
            )

    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    extra = resident_bytes(treadle.Executor(1)) - resident_bytes(pool)
    yield _row("A worker's resident memory, above a `spawn` pool's", f"{extra / 1e6:.1f} MB")


if __name__ == "__main__":
    parts = [_tasks, _tiny_map, _eight_jobs, _grid_search, _launch, _memory]
    chosen = [it for it in parts if it.__name__[1:] in sys.argv[2:]] or parts
    Path(sys.argv[1]).write_text(json.dumps([row for part in chosen for row in part()]))
