"""Word count and word pairs: against the peers, and as the input grows."""

import contextlib
import functools
import operator
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import treadle
from loadtest import workloads

from . import peers, processes
from .figures import Rows, duration, headline, measured, megabytes, ratio
from .harness import WORKERS, Contender, race, timed

LINES = 300_000


@contextlib.contextmanager
def corpus_file(lines: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus.txt")
        path.write_text("\n".join(workloads.corpus(lines)) + "\n")
        yield str(path)


def free_threaded(
    client: treadle.Client,
) -> contextlib.AbstractContextManager[Callable[..., tuple[float, Any]]]:
    """Runs the peers on the executable of the engine's own Python."""
    return peers.serving(client.submit(lambda: sys.executable).result())


def _count(client: treadle.Client, mapper: workloads.Mapper, path: str) -> Any:
    return client.map_reduce(treadle.lines(path), mapper, combine=operator.add).result()


def _against_peers(title: str, mapper: workloads.Mapper, rounds: int) -> Rows:
    with (
        corpus_file(LINES) as path,
        treadle.local(WORKERS) as client,
        ProcessPoolExecutor(WORKERS) as pool,
        free_threaded(client) as elsewhere,
    ):

        def here(run: Callable[..., Any], *first: object) -> Contender:
            return timed(functools.partial(run, *first, mapper, path), peers.fingerprint)

        def there(peer: str) -> Contender:
            return functools.partial(elsewhere, peer, mapper.__name__, path)

        rivals = {
            "Sequential loop, 3.14": here(peers.sequential),
            "ProcessPoolExecutor, 3.14": here(peers.pooled, pool),
            "ProcessPoolExecutor, 3.14t": there("processes"),
            "ThreadPoolExecutor, 3.14t": there("threads"),
        }
        references = {
            "(The mapper alone, on 2 threads of 3.14t)": there("floor"),
            "(A Counter with no mapper, 3.14)": here(peers.counter),
        }
        medians = race(title, {"Treadle": here(_count, client), **rivals, **references}, rounds)
    for name, seconds in medians.items():
        yield {"Run by": name, title: duration(seconds)}
    speed = min(medians[name] for name in rivals) / medians["Treadle"]
    yield {"Run by": "**Speed against the best pool or loop**", title: ratio(speed)}
    yield headline(title, "The best pool or loop", speed)


def word_count() -> Rows:
    return _against_peers("Word count", workloads.emit_words, rounds=7)


def word_pairs() -> Rows:
    return _against_peers("Word pairs", workloads.emit_pairs, rounds=5)


def scaling() -> Rows:
    with corpus_file(LINES) as small, corpus_file(10 * LINES) as large:
        sizes = {f"{LINES:,} lines": small, f"{10 * LINES:,} lines": large}
        peaks = []
        for path in sizes.values():
            with treadle.local(WORKERS) as client:
                if _count(client, workloads.emit_words, path) != peers.counter(
                    workloads.emit_words, path
                ):
                    raise SystemExit("Treadle's count is wrong")
                peaks.append(processes.peak_heap(processes.engine(client)))
        with treadle.local(WORKERS) as client:
            runs = {
                name: timed(
                    functools.partial(_count, client, workloads.emit_words, path), lambda _: None
                )
                for name, path in sizes.items()
            }
            once, tenfold = race("Word count at ten times the lines", runs, rounds=5).values()
    yield measured("Word count: the time for ten times the lines", ratio(tenfold / once))
    yield measured("Word count: a fresh engine's peak heap, for both inputs", megabytes(*peaks))
