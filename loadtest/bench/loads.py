"""The load test's loads: with the GIL on and off, and from a thousand clients."""

import statistics

import treadle
from treadle_loadtest import driver, report
from treadle_loadtest.load import Load

from . import processes
from .harness import WORKERS, judge

GIL_LOADS = (
    Load(5, (1_000, 3_000)),
    Load(10, (1_000, 3_000)),
    Load(20, (1_000, 3_000)),
    Load(10, (6_000, 9_000)),
    Load(8, (2_000_000, 4_000_000), work="crunch"),
)


def _checked(load: Load, client: treadle.Client) -> driver.Run:
    run = driver.run(load, client)
    if run.tally.right != load.total:
        raise SystemExit("\n".join(run.tally.problems))
    return run


def gil() -> None:
    rounds = 9
    print(f"\nThe GIL on and off (medians of {rounds}; times in ms)\n")
    print("| Load | GIL | Elapsed | Its range | Requests/s | p50 | p95 | p99 | Parallelism |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    with treadle.local(WORKERS, gil="on") as on, treadle.local(WORKERS, gil="off") as off:
        for load in GIL_LOADS:
            _, *pairs = ((_checked(load, on), _checked(load, off)) for _ in range(rounds + 1))
            modes = [sorted(runs, key=lambda it: it.elapsed) for runs in zip(*pairs, strict=True)]
            for label, runs in zip((str(load).removesuffix(", at once"), ""), modes, strict=True):
                print(f"| {label} | {' | '.join(_figures(runs))} |", flush=True)
    report.print_timelines([runs[rounds // 2] for runs in modes], width=90)


def _figures(runs: list[driver.Run]) -> list[str]:
    """`runs` is in order of elapsed time."""
    middle = runs[len(runs) // 2]
    latencies = (
        statistics.median(run.tally.percentile(percent) or 0 for run in runs)
        for percent in (50, 95, 99)
    )
    return [
        "on" if middle.gil else "off",
        _ms(middle.elapsed),
        f"{_ms(runs[0].elapsed)} to {_ms(runs[-1].elapsed)}",
        f"{middle.throughput:.3g}",
        *map(_ms, latencies),
        f"{statistics.median(run.timeline.parallelism for run in runs):.2f}",
    ]


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{int(seconds < 0.1)}f}"


def many_clients() -> None:
    load = Load(1_000, (1_000, 3_000), own_connections=True)
    print(f"\n{load}", flush=True)
    driver.allow_many_connections()
    with treadle.local(WORKERS) as client:
        daemon = processes.daemon()
        descriptors = [daemon.num_fds()]

        def connect() -> treadle.Client:
            other = treadle.connect(client.address, timeout=load.timeout)
            descriptors.append(daemon.num_fds())
            return other

        run = driver.run(load, client, connect)
        peak = processes.memory(daemon, "VmHWM")
    p50, p99 = (_ms(run.tally.percentile(percent) or 0) for percent in (50, 99))
    print(f"  all answered in {run.elapsed:.2f} s; p50 {p50} ms, p99 {p99} ms")
    print(f"  the daemon's open files rose from {descriptors[0]} to {max(descriptors):,}")
    print(f"  its peak memory was {peak / 1e6:.0f} MB")
    judge("right answers", run.tally.right, "", at_least=load.total)
    if run.tally.problems:
        raise SystemExit("\n".join(run.tally.problems))
