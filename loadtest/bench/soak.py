"""Memory under a steady, mixed load. SOAK_SECONDS shortens it from ten minutes."""

import contextlib
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import psutil

import treadle
from loadtest import workloads
from treadle_loadtest.load import Load

from . import processes
from .figures import Rows, measured, megabytes
from .harness import WORKERS

_SAMPLES = 200
_PARTS = 10
_WARM_UP_PARTS = 4  # While the span ring, the store's cache and the allocators fill.

_WORD_COUNTS = Load(50, (1_000, 9_000))


def _expect(value: object, expected: object) -> None:
    if value != expected:
        raise SystemExit("an answer is wrong")


def _word_count(client: treadle.Client, turn: int) -> None:
    request = _WORD_COUNTS.requests[turn % _WORD_COUNTS.total]
    _expect(request.submit(client).result(), request.expected)


def _calls(client: treadle.Client, turn: int) -> None:
    jobs = client.submit_many(workloads.noop, range(100))
    _expect([job.result() for job in jobs], list(range(100)))


def _map(client: treadle.Client, turn: int) -> None:
    _expect(client.map(workloads.tiny, range(1000)).result(), [4950 * x for x in range(1000)])


def _mishaps(client: treadle.Client, turn: int) -> None:
    def sleep_and_fail() -> None:
        time.sleep(0.02)
        print(turn)
        raise KeyError(turn)

    failing = client.options(name=f"fails {turn}").submit(sleep_and_fail)
    with contextlib.suppress(KeyError):
        failing.result()
    _expect((failing.status().state, failing.logs()), ("failed", f"{turn}\n"))
    # It stops when asked. A job that has to be interrupted takes its engine with it.
    _expect(client.submit(lambda: treadle.current().context.wait(60)).cancel(), True)


def _visit(client: treadle.Client, turn: int) -> None:
    with treadle.connect(client.address, timeout=30) as visitor:
        job = visitor.submit(bytes, 200_000)
        _expect(job.result(), bytes(200_000))
        _expect(visitor.timeline(job).missing, None)
        visitor.activity(1)


# How often each is done in a second.
_MIX = {_word_count: 20, _calls: 4, _map: 5, _mishaps: 2, _visit: 2}


def _megabytes(some: Iterable[psutil.Process]) -> float:
    return sum(processes.memory(it, "VmRSS") for it in some) / 1e6


def soak() -> Rows:
    seconds = float(os.environ.get("SOAK_SECONDS", 600))
    print(f"\nA soak of {seconds:g} s (resident MB, the median of each tenth)", flush=True)
    stop = threading.Event()
    with (
        treadle.local(WORKERS, retention=60) as client,
        ThreadPoolExecutor(len(_MIX)) as pool,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(stop.set)
        for step in _MIX:  # Each bundle of modules gets an engine.
            step(client, 0)
        daemon = processes.daemon()
        engines = set(daemon.children())
        began = time.time()
        loops = [pool.submit(_repeat, step, rate, client, stop) for step, rate in _MIX.items()]
        parts: dict[str, list[float]] = {"daemon": [], "engines": []}
        for part in range(1, _PARTS + 1):
            samples = []
            for _ in range(_SAMPLES // _PARTS):
                for ended in wait(loops, seconds / _SAMPLES, FIRST_EXCEPTION).done:
                    ended.result()
                if not engines <= (now := set(daemon.children())):
                    raise SystemExit("an engine was replaced, which would hide a leak")
                samples.append([_megabytes([daemon]), _megabytes(now)])
            for medians, sampled in zip(parts.values(), zip(*samples, strict=True), strict=True):
                medians.append(statistics.median(sampled))
            shown = "".join(f"  {name} {sizes[-1]:6.1f}" for name, sizes in parts.items())
            print(f"  {seconds * part / _PARTS:5.0f} s{shown}", flush=True)
        stop.set()
        turns = {step: loop.result() for step, loop in zip(_MIX, loops, strict=True)}
        spans = client.activity()
    print("  " + ", ".join(f"{it.__name__.strip('_')} x {n:,}" for it, n in turns.items()))
    oldest = min(span.start for span in spans)
    reach = max(span.end for span in spans) - oldest
    print(f"  {len(spans):,} spans are kept, of the last {reach:.0f} s")
    if oldest < began or reach > seconds * _WARM_UP_PARTS / _PARTS:
        print("  the span ring was still filling after the warm-up, so some growth is expected")
    for name, sizes in parts.items():
        late = [size * 1e6 for size in sizes[_WARM_UP_PARTS:]]
        span = megabytes(min(late), max(late))
        yield measured(f"Resident memory of the {name}, lowest and highest", span)
        yield measured(f"Growth of the {name}", f"{late[-1] / late[0] - 1:.1%}")


def _repeat(
    step: Callable[[treadle.Client, int], None],
    rate: float,
    client: treadle.Client,
    stop: threading.Event,
) -> int:
    start, turns = time.monotonic(), 0
    while not stop.wait(max(start + turns / rate - time.monotonic(), 0)):
        step(client, turns)
        turns += 1
    return turns
