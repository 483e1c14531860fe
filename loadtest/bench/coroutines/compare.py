"""Has each runtime time the cases itself, in turn."""

import asyncio
from functools import partial

import treadle

from ..harness import WORKERS, Contender, judge, race, timed
from ..programs import on_peers_python
from . import cases

_STANDARD, _RIVAL = "standard asyncio", "mt-asyncio"


def _race(client: treadle.Client, title: str, case: str, targets: dict[str, float]) -> None:
    def peer(module: str) -> Contender:
        return partial(on_peers_python, cases.__name__, module, str(WORKERS), case)

    contenders = {
        "treadle.asyncio": lambda: client.submit(cases.run, "treadle.asyncio", case).result(),
        _STANDARD: peer("asyncio"),
        _RIVAL: peer("mt_asyncio.asyncio"),
    }
    medians = race(title, contenders)
    for name in _STANDARD, _RIVAL:
        ratio = medians[name] / medians["treadle.asyncio"]
        if name in targets:
            judge(f"speed against {name}", ratio, "x", at_least=targets[name])
        else:
            print(f"  => speed against {name}: {ratio:.2f}x")


def coroutines() -> None:
    steps = f"{cases.TASKS} tasks of {cases.STEPS} steps"
    sleeps, cancels = cases.SLEEPERS * cases.SLEEPS, cases.WAVES * cases.WAVE
    with treadle.local(WORKERS) as client:
        _race(client, f"{steps} of arithmetic", "arithmetic", {_STANDARD: 1.8, _RIVAL: 1})
        _race(client, f"{steps} that allocate", "allocation", {_STANDARD: 1.8, _RIVAL: 1})
        _race(client, f"{sleeps:,} sleeps of 1 ms", "timers", {_STANDARD: 1})
        _race(client, f"{sleeps:,} timeouts that do not expire", "unused_timeouts", {_STANDARD: 1})
        _race(client, f"{cancels:,} tasks made and cancelled", "cancellation", {_STANDARD: 1})

        def sleepers() -> int:
            return len([job.result() for job in client.submit_many(asyncio.sleep, [1] * 10_000)])

        race("10,000 durable jobs that each sleep for 1 s", {"Treadle": timed(sleepers)}, 5)
