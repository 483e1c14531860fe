"""The work, for any module with asyncio's API.

Usage: python -m loadtest.bench.coroutines.cases MODULE WORKERS CASE
"""

import gc
import importlib
import sys
import time
from typing import Any

TASKS, STEPS, TURNS = 200, 20, 2_000
SLEEPERS, SLEEPS = 2_000, 25
WAVES, WAVE = 25, 2_000


def _arithmetic() -> int:
    total = 0
    for number in range(TURNS):
        total += number * number
    return total


def _allocation() -> int:
    return len(" ".join({str(number): [number] for number in range(TURNS // 4)}))


async def _between_awaits(aio: Any, kernel: Any) -> int:
    async def task() -> int:
        total = 0
        for _ in range(STEPS):
            total += kernel()
            await aio.sleep(0)
        return total

    return sum(await aio.gather(*(task() for _ in range(TASKS))))


async def arithmetic(aio: Any) -> int:
    return await _between_awaits(aio, _arithmetic)


async def allocation(aio: Any) -> int:
    return await _between_awaits(aio, _allocation)


async def timers(aio: Any) -> int:
    async def task() -> int:
        return sum([await aio.sleep(0.001, 1) for _ in range(SLEEPS)])

    return sum(await aio.gather(*(task() for _ in range(SLEEPERS))))


async def unused_timeouts(aio: Any) -> int:
    async def task() -> int:
        for _ in range(SLEEPS):
            async with aio.timeout(60):
                await aio.sleep(0)
        return SLEEPS

    return sum(await aio.gather(*(task() for _ in range(SLEEPERS))))


async def cancellation(aio: Any) -> int:
    cancelled = 0
    for _ in range(WAVES):
        tasks = [aio.create_task(aio.sleep(60)) for _ in range(WAVE)]
        await aio.sleep(0)
        for task in tasks:
            task.cancel()
        await aio.gather(*tasks, return_exceptions=True)
        cancelled += sum(task.cancelled() for task in tasks)
    return cancelled


async def measure(aio: Any, name: str) -> tuple[float, int]:
    """The time of its second run."""
    case = globals()[name]
    await case(aio)
    gc.collect()
    start = time.perf_counter()
    result = await case(aio)
    return time.perf_counter() - start, result


def run(module: str, name: str, **options: int) -> Any:
    aio = importlib.import_module(module)
    return aio.run(measure(aio, name), **options)


if __name__ == "__main__":
    module, workers, case = sys.argv[1:]
    print(*run(module, case, **({} if module == "asyncio" else {"threads": int(workers)})))
