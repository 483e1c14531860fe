"""MapReduce jobs as users write them: against a hand-written pool, and as they scale."""

import contextlib
import functools
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

import treadle

from . import held_out_jobs, ordinary_jobs, other_jobs, peers, processes
from .figures import Row, Rows, duration, headline, megabytes, ratio
from .harness import WORKERS, Contender, race, timed
from .ordinary_jobs import JOBS, Combine, Mapper, Work, mapper_alone, on_pool

ROUNDS = 7


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    ordinary_jobs.write_inputs(folder.name)
    return folder


def _each(jobs: Mapping[str, Work]) -> Iterator[tuple[str, str, Mapper, Combine]]:
    for name, (file, mapper, combine) in jobs.items():
        yield name, str(Path(_folder().name, file)), mapper, combine


def _submit(client: treadle.Client, path: str, mapper: Mapper, combine: Combine) -> treadle.Job:
    return client.map_reduce(treadle.lines(path), mapper, combine=combine)


def _result(client: treadle.Client, path: str, mapper: Mapper, combine: Combine) -> Any:
    return _submit(client, path, mapper, combine).result()


def _row(job: str, cells: Row) -> Row:
    return {"Job": job[0].upper() + job[1:], **cells}


def _against_the_pool(jobs: Mapping[str, Work]) -> Generator[Row, None, list[float]]:
    """Returns Treadle's speed on each job."""
    speeds = []
    with treadle.local(WORKERS) as client, ProcessPoolExecutor(WORKERS) as pool:
        for name, path, mapper, combine in _each(jobs):
            work = path, mapper, combine
            contenders = {
                "Treadle": timed(functools.partial(_result, client, *work), peers.digest),
                "ProcessPoolExecutor": timed(
                    functools.partial(on_pool, pool, WORKERS, *work), peers.digest
                ),
                "(floor: the mapper alone, in the pool)": timed(
                    functools.partial(peers.alone, pool, mapper, path)
                ),
            }
            ours, theirs, floor = race(name, contenders, ROUNDS).values()
            speeds.append(theirs / ours)
            times = {"Treadle": duration(ours), "The pool": duration(theirs)}
            ratios = {"Speed": ratio(theirs / ours), "The mapper alone": ratio(theirs / floor)}
            yield _row(name, times | ratios)
    yield {"Job": "**Geometric mean**", "Speed": ratio(statistics.geometric_mean(speeds))}
    return speeds


def eight_jobs() -> Rows:
    speeds = yield from _against_the_pool(JOBS)
    pool, mean = "A hand-written process pool", statistics.geometric_mean(speeds)
    yield headline("Eight ordinary MapReduce jobs, in geometric mean", pool, mean)
    yield headline("The worst of those eight", pool, min(speeds))


def more_jobs() -> Rows:
    return _against_the_pool(other_jobs.JOBS)


def held_out() -> Rows:
    return _against_the_pool(held_out_jobs.JOBS)


def mappers_alone() -> Rows:
    def on_threads(path: str, mapper: Mapper) -> None:
        client.map(lambda it: mapper_alone(path, mapper, it, WORKERS), range(WORKERS)).result()

    with (
        treadle.local(WORKERS) as client,
        peers.serving(client.submit(lambda: sys.executable).result()) as elsewhere,
    ):
        for name, path, mapper, _ in _each(JOBS):
            contenders: dict[str, Contender] = {
                "the engine's threads": timed(functools.partial(on_threads, path, mapper)),
                "processes of the same Python": functools.partial(elsewhere, "alone", name, path),
            }
            ours, theirs = race(f"The mapper alone: {name}", contenders, ROUNDS).values()
            yield _row(name, {"Threads against processes": ratio(ours / theirs)})


def _cpu_seconds(run: Callable[[], Any]) -> Contender:
    """Of this process and all that it has started."""

    def used() -> float:
        children = psutil.Process().children(recursive=True)
        return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in children)

    def contender() -> tuple[float, Any]:
        before = used()
        result = run()
        return used() - before, peers.digest(result)

    return contender


def many_workers() -> Rows:
    with contextlib.ExitStack() as stack:
        clients = {count: stack.enter_context(treadle.local(count)) for count in (2, 16, 64)}
        for name, path, mapper, combine in _each(JOBS):
            work = path, mapper, combine
            contenders = {
                f"{count} workers": _cpu_seconds(functools.partial(_result, client, *work))
                for count, client in clients.items()
            }
            two, *more = race(f"Total CPU time: {name}", contenders, rounds=5).values()
            ratios = ", ".join(ratio(each / two) for each in more)
            yield _row(name, {"CPU time at 16 and 64 workers": ratios})


def _serial_share(client: treadle.Client, path: str, mapper: Mapper, combine: Combine) -> float:
    """Of the time from submission to success, that in which at most one worker has work."""
    began = time.time()
    job = _submit(client, path, mapper, combine)
    next(client.results())
    ended = time.time()
    job.ack()
    spans = [it for it in client.activity(job=job) if it.state == "running"]
    edges = sorted([(it.start, 1) for it in spans] + [(it.end, -1) for it in spans])
    working = itertools.accumulate(change for _, change in edges)
    stretches = zip(itertools.pairwise(at for at, _ in edges), working, strict=False)
    return 1 - sum(end - start for (start, end), count in stretches if count > 1) / (ended - began)


def serial_share() -> Rows:
    print(f"\nTime in which only one thread works (median of {ROUNDS})")
    with treadle.local(WORKERS) as client:
        for name, path, mapper, combine in _each(JOBS):
            _, *shares = (_serial_share(client, path, mapper, combine) for _ in range(ROUNDS + 1))
            yield _row(name, {"Serial share": f"{statistics.median(shares):.1%}"})


def tenfold() -> Rows:
    for name, path, mapper, combine in _each(JOBS):
        Path(large := f"{path}.tenfold").write_bytes(Path(path).read_bytes() * 10)
        peaks = []
        for each in (path, large):
            with treadle.local(WORKERS) as client:
                _result(client, each, mapper, combine)
                peaks.append(processes.peak_heap(processes.engine(client, mapper)))
        with treadle.local(WORKERS) as client:
            contenders = {
                size: timed(functools.partial(_result, client, each, mapper, combine), len)
                for size, each in (("the input", path), ("ten times that", large))
            }
            once, ten = race(name, contenders, rounds=5).values()
        Path(large).unlink()
        yield _row(name, {"Time for ten times the input": ratio(ten / once)})
        yield _row(name, {"Peak heap for both inputs": megabytes(*peaks)})
