"""What workers pay for reading the same objects, and for the collector."""

import functools
import gc
import operator
import time
from typing import Any

import treadle
from loadtest import workloads

from .figures import Rows, duration, measured
from .harness import WORKERS, race, timed
from .mapreduce import LINES, corpus_file
from .stop_words import STOP_WORDS, closing_over, listed, without_stop_words


def _count(client: treadle.Client, path: str, mapper: workloads.Mapper) -> Any:
    return client.map_reduce(treadle.lines(path), mapper, combine=operator.add).result()


def shared_reads() -> Rows:
    mappers = {
        "a closure": closing_over(STOP_WORDS),
        "a module's global": without_stop_words,
    }
    with corpus_file(LINES) as path, treadle.local(WORKERS) as client:
        runs = {
            name: timed(functools.partial(_count, client, path, it)) for name, it in mappers.items()
        }
        medians = race("Word count without stop words, which are in", runs, rounds=9)
    for name, seconds in medians.items():
        yield measured(f"Word count with the set in {name}", duration(seconds))


def collections() -> Rows:
    def run(collects: bool) -> tuple[float, Any]:
        client.submit(gc.enable if collects else gc.disable).result()
        began = time.perf_counter()
        counts = client.map_reduce(
            treadle.lines(path), listed, reduce=lambda _, it: len(it)
        ).result()
        return time.perf_counter() - began, counts

    with corpus_file(2 * LINES) as path, treadle.local(WORKERS) as client:
        runs = {
            "as it is": functools.partial(run, True),
            "with no collector": functools.partial(run, False),
        }
        usual, without = race(f"Grouping {2 * LINES:,} lists of words", runs, rounds=5).values()
    yield measured(f"Grouping {2 * LINES:,} lists", duration(usual))
    yield measured("The same with the garbage collector off", duration(without))
