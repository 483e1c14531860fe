"""MapReduce over a file as a careful user writes it by hand. Needs only the standard library.

As a program, it times its functions on request, so that 3.14t can run beside the client's Python.
"""

import contextlib
import csv
import functools
import gc
import itertools
import json
import os
import subprocess
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from loadtest import workloads
from loadtest.workloads import Mapper

from . import ordinary_jobs
from .harness import WORKERS

Counts = dict[Any, int]


def fingerprint(counts: Counts | None) -> list[int] | None:
    """The same for equal dicts, in any process."""
    if counts is None:
        return None
    return [len(counts), sum(zlib.crc32(repr(item).encode()) for item in counts.items())]


def digest(result: dict[Any, Any]) -> int:
    """The same for equal dicts in one process. Keeping one to compare would slow the collector."""

    def frozen(value: Any) -> object:
        if isinstance(value, dict | set):
            return frozenset(value.items() if isinstance(value, dict) else value)
        return tuple(value) if isinstance(value, list) else value

    return sum(hash((key, frozen(value))) for key, value in result.items())


def ranges(path: str) -> Iterator[tuple[int, int]]:
    """One for each worker, since more would only mean more to merge."""
    size, cuts = os.path.getsize(path), [0]
    with open(path, "rb") as file:
        for worker in range(1, WORKERS):
            file.seek(size * worker // WORKERS)
            file.readline()
            cuts.append(file.tell())
    return itertools.pairwise([*cuts, size])


def _read(path: str, start: int, end: int) -> list[str]:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(end - start).decode().splitlines()


def _fold_range(mapper: Mapper, path: str, start: int, end: int) -> Counts:
    return workloads.fold(mapper, _read(path, start, end))


def _drain_range(mapper: Mapper, path: str, start: int, end: int) -> None:
    for line in _read(path, start, end):
        for _ in mapper(line):
            pass


def sequential(mapper: Mapper, path: str) -> Counts:
    with open(path, encoding="utf-8") as file:
        return workloads.fold(mapper, file)


def counter(mapper: Mapper, path: str) -> Counts:
    """The same answer without the mapper: all its loops are in C."""
    counts: Counter[Any] = Counter()
    with open(path, encoding="utf-8") as file:
        words = map(str.split, file)
        keys = map(itertools.pairwise, words) if mapper is workloads.emit_pairs else words
        counts.update(itertools.chain.from_iterable(keys))
    return counts


def pooled(pool: Executor, mapper: Mapper, path: str) -> Counts:
    """Each worker reads and folds its own part of the file; the rest merge into the first."""
    parts = [pool.submit(_fold_range, mapper, path, *each) for each in ranges(path)]
    return merged(part.result() for part in parts)


def merged(parts: Iterator[Counts]) -> Counts:
    total = next(parts)
    get = total.get
    for part in parts:
        for key, value in part.items():
            total[key] = get(key, 0) + value
    return total


def floor(pool: Executor, mapper: Mapper, path: str) -> None:
    for part in [pool.submit(_drain_range, mapper, path, *each) for each in ranges(path)]:
        part.result()


def alone(pool: Executor, mapper: ordinary_jobs.Mapper, path: str) -> None:
    """The floor of one of the ordinary jobs."""
    part = functools.partial(ordinary_jobs.mapper_alone, path, mapper, parts=WORKERS)
    list(pool.map(part, range(WORKERS)))


def crunch(pool: Executor, sizes: list[int]) -> Counts:
    return dict(enumerate(pool.map(workloads.crunch, sizes)))


def write_pairs(counts: Counts, path: str) -> None:
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows((a, b, count) for (a, b), count in counts.items())
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def serving(python: str) -> Iterator[Callable[..., tuple[float, Any]]]:
    """Runs the peers on that Python, as `main` describes."""
    command = [python, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:

        def run(*request: str) -> tuple[float, Any]:
            assert it.stdin is not None
            assert it.stdout is not None
            print(json.dumps(request), file=it.stdin, flush=True)
            seconds, fingerprint = json.loads(it.stdout.readline())
            return seconds, fingerprint

        yield run


def main() -> None:
    """A request is PEER MAPPER PATH [OUTPUT]: its arguments, or else each line of its input."""
    with ThreadPoolExecutor(WORKERS) as threads, ProcessPoolExecutor(WORKERS) as processes:
        peers: dict[str, Callable[[Mapper, str], Counts | None]] = {
            "sequential": sequential,
            "threads": functools.partial(pooled, threads),
            "processes": functools.partial(pooled, processes),
            "crunch": lambda _, sizes: crunch(processes, json.loads(sizes)),
            "floor": functools.partial(floor, threads),
            "alone": functools.partial(alone, processes),
        }
        mappers = vars(workloads) | {name: job[1] for name, job in ordinary_jobs.JOBS.items()}
        for peer, mapper, path, *output in (
            [sys.argv[1:]] if sys.argv[1:] else map(json.loads, sys.stdin)
        ):
            gc.collect()
            start = time.perf_counter()
            counts = peers[peer](mappers[mapper], path)
            if output and counts:
                write_pairs(counts, *output)
            seconds = time.perf_counter() - start
            print(json.dumps([seconds, None if output else fingerprint(counts)]), flush=True)
            del counts


if __name__ == "__main__":
    main()
