"""What recording the workers' activity costs, in instructions, since that is below the noise."""

import operator
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

import treadle
from loadtest import workloads

from . import callgrind, processes
from .figures import Row, Rows
from .harness import WORKERS

LINES = 20_000
TASKS = 500
ROUNDS = 5


class _Work(NamedTuple):
    title: str
    run: Callable[[treadle.Client], object]
    expected: object

    def check(self, client: treadle.Client) -> float:
        """Returns how long it took."""
        start = time.perf_counter()
        result = self.run(client)
        seconds = time.perf_counter() - start
        if result != self.expected:
            raise SystemExit(f"{self.title}: the result is wrong")
        return seconds


def recording() -> Rows:
    lines = workloads.corpus(LINES)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus.txt")
        path.write_text("\n".join(lines) + "\n")

        def count(client: treadle.Client) -> object:
            source = treadle.lines(path)
            return client.map_reduce(source, workloads.emit_words, combine=operator.add).result()

        def noops(client: treadle.Client) -> object:
            return [job.result() for job in client.submit_many(workloads.noop, range(TASKS))]

        counts = workloads.fold(workloads.emit_words, lines)
        works = (
            _Work(f"Word count, {LINES:,} lines", count, counts),
            _Work(f"{TASKS:,} no-op jobs", noops, list(range(TASKS))),
        )
        ordinary = []
        for work in works:
            share, seconds = _time_the_recorder(work)
            ordinary.append(seconds)
            yield {"Work": work.title, "The recorder's share of CPU time": f"{share:.1%}"}
        if (why := callgrind.why_unusable()) is not None:
            print(f"\nInstructions are not counted: {why}")
            return
        with callgrind.counted_daemon() as on, callgrind.counted_daemon("--max-spans=0") as off:
            for work, seconds in zip(works, ordinary, strict=True):
                yield _count_instructions(work, {"recording": on, "--max-spans 0": off}, seconds)


def _time_the_recorder(work: _Work) -> tuple[float, float]:
    """Returns its share of the daemon's and the engine's CPU time, and how long the work takes."""
    with treadle.local(WORKERS) as client:
        work.check(client)
        daemon = processes.daemon()
        both = (daemon, processes.engine(client))
        before = _cpu_times(both)
        seconds = [work.check(client) for _ in range(10 * ROUNDS)]
        recorder, total = map(operator.sub, _cpu_times(both), before, strict=True)
    return recorder / total, statistics.median(seconds)


def _cpu_times(both: tuple[psutil.Process, ...]) -> tuple[float, float]:
    """The recorder's, and all threads' including those that have ended."""
    tasks = Path(f"/proc/{both[0].pid}/task").iterdir()
    (recorder,) = (task for task in tasks if (task / "comm").read_text() == "recorder\n")
    nanoseconds = int((recorder / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9, sum(sum(process.cpu_times()[:2]) for process in both)


def _count_instructions(
    work: _Work, daemons: dict[str, callgrind.Counted], ordinary_seconds: float
) -> Row:
    print(f"\n{work.title}: millions of instructions (median, and range, of {ROUNDS})", flush=True)
    counts: dict[str, list[list[int]]] = {name: [] for name in daemons}
    seconds = []
    for _ in range(ROUNDS + 1):
        for name, daemon in daemons.items():
            daemon.reset()
            seconds.append(work.check(daemon.client))
            counts[name].append(daemon.instructions())
    medians = []
    for name, (_, *rounds) in counts.items():
        totals = [sum(each) / 1e6 for each in rounds]
        ours, engines = (statistics.median(each) / 1e6 for each in zip(*rounds, strict=True))
        medians.append(statistics.median(totals))
        print(
            f"  {name:<16}{medians[-1]:9.1f}  ({min(totals):.1f} to {max(totals):.1f}); "
            f"daemon {ours:.1f}, engine {engines:.1f}"
        )
    slowdown = statistics.median(seconds) / ordinary_seconds
    print(
        f"  Valgrind makes it {slowdown:.0f}x as long, so what is done by the clock is overcounted"
    )
    recording, without = medians
    return {
        "Work": work.title,
        "Instructions": f"{recording:.1f} million",
        "Without recording": f"{without:.1f} million",
        "Added": f"{recording / without - 1:.1%}",
    }
