"""Has each runtime time the cases itself, in turn."""

import asyncio
from functools import partial

import treadle

from ..figures import Rows, duration, headline, ratio
from ..harness import WORKERS, Contender, race, timed
from ..programs import on_peers_python
from . import cases

_STANDARD, _RIVAL = "asyncio", "mt-asyncio"


def _race(client: treadle.Client, title: str, case: str) -> Rows:
    def peer(module: str) -> Contender:
        return partial(on_peers_python, cases.__name__, module, str(WORKERS), case)

    contenders = {
        "treadle.asyncio": lambda: client.submit(cases.run, "treadle.asyncio", case).result(),
        _STANDARD: peer("asyncio"),
        _RIVAL: peer("mt_asyncio.asyncio"),
    }
    medians = race(title, contenders)
    ours = medians.pop("treadle.asyncio")
    speeds = {f"Speed against {name}": ratio(theirs / ours) for name, theirs in medians.items()}
    yield {"Work": title, "Treadle": duration(ours), **speeds}
    if case == "arithmetic":
        yield headline("CPU work between awaits", "The standard asyncio", medians[_STANDARD] / ours)


def coroutines() -> Rows:
    steps = f"{cases.TASKS} tasks of {cases.STEPS} steps"
    sleeps, cancels = cases.SLEEPERS * cases.SLEEPS, cases.WAVES * cases.WAVE
    with treadle.local(WORKERS) as client:
        yield from _race(client, f"{steps} of arithmetic", "arithmetic")
        yield from _race(client, f"{steps} that allocate", "allocation")
        yield from _race(client, f"{sleeps:,} sleeps of 1 ms", "timers")
        yield from _race(client, f"{sleeps:,} timeouts that do not expire", "unused_timeouts")
        yield from _race(client, f"{cancels:,} tasks made and cancelled", "cancellation")

        def sleepers() -> int:
            return len([job.result() for job in client.submit_many(asyncio.sleep, [1] * 10_000)])

        title = "10,000 durable jobs that each sleep for 1 s"
        (seconds,) = race(title, {"Treadle": timed(sleepers)}, 5).values()
        yield {"Work": title, "Treadle": duration(seconds)}
