"""Times rivals in turn, checks that they agree, and prints the comparison."""

import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

WORKERS = 2

Contender = Callable[[], tuple[float, Any]]
"""Returns its time, and a summary of its result that must equal the others'; or None."""


def timed(run: Callable[[], Any], summarize: Callable[[Any], Any] = lambda it: it) -> Contender:
    def contender() -> tuple[float, Any]:
        gc.collect()
        start = time.perf_counter()
        result = run()
        return time.perf_counter() - start, summarize(result)

    return contender


def until_it_prints(*arguments: str) -> Contender:
    """Starts Python with those arguments."""

    def contender() -> tuple[float, bytes]:
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-u", *arguments], stdout=subprocess.PIPE
        ) as process:
            assert process.stdout is not None
            line = process.stdout.read(1)
            seconds = time.perf_counter() - start
            process.communicate()
        return seconds, line

    return contender


def race(title: str, contenders: Mapping[str, Contender], rounds: int = 7) -> dict[str, float]:
    """Returns each one's median. They run interleaved, after one round of warming up."""
    print(f"\n{title} (median, and range, of {rounds})", flush=True)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    expected = None
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            seconds, summary = contender()
            times[name].append(seconds)
            expected = summary if expected is None else expected
            if summary is not None and summary != expected:
                raise SystemExit(f"{name} disagrees with the others")
    medians = {}
    for name, (_, *seconds_each) in times.items():
        medians[name] = statistics.median(seconds_each)
        spread = f"{min(seconds_each) * 1000:.1f} to {max(seconds_each) * 1000:.1f}"
        print(f"  {name:<48}{medians[name] * 1000:9.1f} ms  ({spread})")
    return medians
