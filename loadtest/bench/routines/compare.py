"""Has each runtime time the cases itself, in turn."""

import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import treadle

from ..figures import Row, Rows, duration, headline, ratio
from ..harness import WORKERS, Contender, race
from ..programs import figures_of, on_peers_python
from . import on_treadle
from .cases import CAPACITY, CONNECTIONS, SOURCES

_ROUNDS = 5
_COLUMNS = ("Treadle", "runloom", "Threads", "asyncio", "Go")
# Each of runloom's stacks takes two of the 65,530 mappings that a process may have by default.
_RUNLOOM_HOLDS = 20_000

Runtime = Callable[[str, int], tuple[float, int]]
"""Runs the case of that name with that count. Returns its figure and its result."""


def _peer(name: str, *options: str) -> Runtime:
    module = f"{__package__}.on_{name}"
    return lambda case, count: on_peers_python(module, *options, case, str(count))


def _runloom(*goals: str) -> dict[str, Runtime]:
    return {f"runloom, {goal}": _peer("runloom", str(WORKERS), goal) for goal in goals}


def _go(folder: str) -> dict[str, Runtime]:
    if shutil.which("go") is None:
        print("\nGo is not on PATH, so its figures are left out.")
        return {}
    program = Path(folder, "on_go")
    subprocess.run(["go", "build", "-o", program, Path(__file__).with_name("on_go.go")], check=True)
    return {"Go": lambda case, count: figures_of(program, case, str(count))}


def _in_job(client: treadle.Client, case: str, count: int) -> tuple[float, int]:
    figure, result = client.submit(on_treadle.run, case, count).result()
    return figure, result


def _in_fresh_engine(case: str, count: int) -> tuple[float, int]:
    with treadle.local(WORKERS) as client:
        return _in_job(client, case, count)


def _doing(case: str, count: int, runtimes: dict[str, Runtime]) -> dict[str, Contender]:
    return {name: partial(run, case, count) for name, run in runtimes.items()}


def _best_times(title: str, contenders: dict[str, Contender]) -> dict[str, float]:
    """For each column, the best time of the contenders whose names begin with it."""
    medians = race(title, contenders, _ROUNDS)
    times = {it: [medians[name] for name in medians if name.startswith(it)] for it in _COLUMNS}
    return {column: min(each) for column, each in times.items() if each}


def _row(title: str, times: dict[str, float]) -> Row:
    row = {"Work": title, **{column: duration(seconds) for column, seconds in times.items()}}
    if "Threads" in times:
        row["Speed against threads"] = ratio(times["Threads"] / times["Treadle"])
    return row


def _race(title: str, contenders: dict[str, Contender]) -> Row:
    return _row(title, _best_times(title, contenders))


def _speed(client: treadle.Client, lone: treadle.Client, go: dict[str, Runtime]) -> Rows:
    ours: dict[str, Runtime] = {"Treadle": partial(_in_job, client)}
    runloom = _runloom("default", "throughput")
    everyone = ours | runloom | {"Threads": _peer("threads"), "asyncio": _peer("asyncio")} | go
    on_one: dict[str, Runtime] = {
        "Treadle": partial(_in_job, lone),
        "runloom": _peer("runloom", "1", "default"),
    }

    count = 200_000
    title = f"{count:,} messages through a channel of {CAPACITY}"
    times = _best_times(title, _doing("buffered", count, everyone))
    yield _row(title, times)
    speed = times["Threads"] / times["Treadle"]
    yield headline("Messages between routines", "Threads with `queue.Queue`", speed)
    yield _race(f"{count:,} selects over {SOURCES} channels", _doing("select", count, everyone))

    count = 20_000
    yield _race(f"{count:,} rendezvous round trips", _doing("round_trips", count, everyone))
    yield _race("The same, on one worker", _doing("round_trips", count, on_one))

    count = 100_000
    spawners = {name: run for name, run in everyone.items() if name != "Threads"}
    yield _race(f"{count:,} routines started and ended", _doing("spawn", count, spawners))

    count = 500 * CONNECTIONS
    native = {f"{name}, TCPConn": run for name, run in runloom.items()}
    contenders = (
        _doing("echo", count, everyone)
        | _doing("native_echo", count, native)
        | _doing("echo_with_timeouts", count, {"(Treadle, with timeouts)": ours["Treadle"]})
    )
    yield _race(f"{count:,} echoes over {CONNECTIONS} loopback connections", contenders)


def _bytes_each(name: str, run: Runtime, count: int) -> float:
    figures, woken = zip(*(run("parked", count) for _ in range(3)), strict=True)
    if set(woken) != {count}:
        raise SystemExit(f"{name} has lost routines")
    each: float = statistics.median(figures)
    print(f"  {f'{name}: {count:,}':<48}{each / 1000:9.1f} KB", flush=True)
    return each


def _memory(go: dict[str, Runtime]) -> Rows:
    print("\nResident memory and page tables for each parked routine (median of 3)")
    ours = _bytes_each("Treadle", _in_fresh_engine, 100_000)
    _bytes_each("Treadle", _in_fresh_engine, _RUNLOOM_HOLDS)
    least = min(_bytes_each(*it, _RUNLOOM_HOLDS) for it in _runloom("default", "memory").items())
    sizes = {"Treadle": ours, "runloom": least}
    sizes |= {name: _bytes_each(name, run, 100_000) for name, run in go.items()}
    cells = {name: f"{size / 1000:.1f} KB" for name, size in sizes.items()}
    yield {"Work": "The memory and page tables of a waiting routine", **cells}


def routines() -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        go = _go(folder)
        with treadle.local(WORKERS) as client, treadle.local(1) as lone:
            yield from _speed(client, lone, go)
        yield from _memory(go)
