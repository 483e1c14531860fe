"""The load test's loads: with the GIL on and off, and from a thousand clients."""

import statistics

import treadle
from treadle_loadtest import driver, report
from treadle_loadtest.load import Load

from . import processes
from .figures import Row, Rows, duration, measured, megabytes
from .harness import WORKERS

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


def gil() -> Rows:
    rounds = 9
    print(f"\nThe GIL on and off (medians of {rounds})", flush=True)
    with treadle.local(WORKERS, gil="on") as on, treadle.local(WORKERS, gil="off") as off:
        for load in GIL_LOADS:
            _, *pairs = ((_checked(load, on), _checked(load, off)) for _ in range(rounds + 1))
            modes = [sorted(runs, key=lambda it: it.elapsed) for runs in zip(*pairs, strict=True)]
            for label, runs in zip((str(load).removesuffix(", at once"), ""), modes, strict=True):
                yield {"Load": label, **_figures(runs)}
    report.print_timelines([runs[rounds // 2] for runs in modes], width=90)


def _figures(runs: list[driver.Run]) -> Row:
    """`runs` is in order of elapsed time."""
    middle = runs[len(runs) // 2]
    latencies = {
        f"p{percent}": _ms(statistics.median(run.tally.percentile(percent) or 0 for run in runs))
        for percent in (50, 95, 99)
    }
    return {
        "GIL": "on" if middle.gil else "off",
        "Elapsed": _ms(middle.elapsed),
        "Its range": f"{_ms(runs[0].elapsed)} to {_ms(runs[-1].elapsed)}",
        "Requests/s": f"{middle.throughput:.3g}",
        **latencies,
        "Parallelism": f"{statistics.median(run.timeline.parallelism for run in runs):.2f}",
    }


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{int(seconds < 0.1)}f}"


def many_clients() -> Rows:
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
    if run.tally.right != load.total or run.tally.problems:
        raise SystemExit("\n".join(run.tally.problems))
    clients = f"{load.total:,} clients"
    yield measured(f"{clients}: the time until all have the right answer", duration(run.elapsed))
    yield measured(f"{clients}: the daemon's peak memory", megabytes(peak))
