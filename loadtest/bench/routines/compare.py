"""Has each runtime time the cases itself, in turn."""

import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import treadle

from ..harness import WORKERS, Contender, judge, race
from ..programs import figures_of, on_peers_python
from . import on_treadle
from .cases import CAPACITY, CONNECTIONS, SOURCES

_ROUNDS = 5
_GO = "(the limit: Go)"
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
    return {_GO: lambda case, count: figures_of(program, case, str(count))}


def _in_job(client: treadle.Client, case: str, count: int) -> tuple[float, int]:
    figure, result = client.submit(on_treadle.run, case, count).result()
    return figure, result


def _in_fresh_engine(case: str, count: int) -> tuple[float, int]:
    with treadle.local(WORKERS) as client:
        return _in_job(client, case, count)


def _doing(case: str, count: int, runtimes: dict[str, Runtime]) -> dict[str, Contender]:
    return {name: partial(run, case, count) for name, run in runtimes.items()}


def _race(title: str, count: int, contenders: dict[str, Contender], **targets: int) -> None:
    """A target is a speed against the best of the contenders whose names begin with its own."""
    medians = race(f"{count:,} {title}", contenders, _ROUNDS)
    print(f"  => Treadle: {medians['Treadle'] / count * 1e9:,.0f} ns each")
    for peer, target in targets.items():
        best = min(seconds for name, seconds in medians.items() if name.startswith(peer))
        judge(f"speed against {peer}", best / medians["Treadle"], "x", at_least=target)


def _speed(client: treadle.Client, lone: treadle.Client, go: dict[str, Runtime]) -> None:
    ours: dict[str, Runtime] = {"Treadle": partial(_in_job, client)}
    runloom = _runloom("default", "throughput")
    everyone = ours | runloom | {name: _peer(name) for name in ("threads", "asyncio")} | go
    on_one: dict[str, Runtime] = {
        "(Treadle, 1 worker)": partial(_in_job, lone),
        "(runloom, 1 hub)": _peer("runloom", "1", "default"),
    }

    count = 200_000
    title = f"messages through a channel of {CAPACITY}"
    _race(title, count, _doing("buffered", count, everyone), threads=5)
    _race(f"selects over {SOURCES} channels", count, _doing("select", count, everyone))

    count = 20_000
    contenders = _doing("round_trips", count, everyone | on_one)
    _race("rendezvous round trips", count, contenders, threads=10, runloom=1)

    count = 100_000
    spawners = {name: run for name, run in everyone.items() if name != "threads"}
    _race("routines started and ended", count, _doing("spawn", count, spawners), runloom=1)

    count = 500 * CONNECTIONS
    native = {f"{name}, TCPConn": run for name, run in runloom.items()}
    contenders = (
        _doing("echo", count, everyone)
        | _doing("native_echo", count, native)
        | _doing("echo_with_timeouts", count, {"(Treadle, with timeouts)": ours["Treadle"]})
    )
    _race(f"echoes over {CONNECTIONS} loopback connections", count, contenders, runloom=1)


def _bytes_each(name: str, run: Runtime, count: int) -> float:
    figures, woken = zip(*(run("parked", count) for _ in range(3)), strict=True)
    if set(woken) != {count}:
        raise SystemExit(f"{name} has lost routines")
    each: float = statistics.median(figures)
    print(f"  {f'{name}: {count:,}':<48}{each / 1000:9.1f} KB", flush=True)
    return each


def _memory(go: dict[str, Runtime]) -> None:
    print("\nResident memory and page tables for each parked routine (median of 3)")
    ours = _bytes_each("Treadle", _in_fresh_engine, 100_000)
    _bytes_each("Treadle", _in_fresh_engine, _RUNLOOM_HOLDS)
    least = min(_bytes_each(*it, _RUNLOOM_HOLDS) for it in _runloom("default", "memory").items())
    for name, run in go.items():
        _bytes_each(name, run, 100_000)
    judge("memory against runloom, which cannot hold 100,000", ours / least, "x", at_most=1)


def routines() -> None:
    with tempfile.TemporaryDirectory() as folder:
        go = _go(folder)
        with treadle.local(WORKERS) as client, treadle.local(1) as lone:
            _speed(client, lone, go)
        _memory(go)
