"""Each scenario runs in a job, on asyncio and on treadle.asyncio. PYTEST_DONT_REWRITE"""

import asyncio
import gc
import inspect
import sys
import threading

import pytest

import treadle.asyncio
from tests.engine.asyncio.scenarios import locks, network, tasks
from tests.harness import PATIENCE

SCENARIOS = {
    name: function
    for module in (tasks, locks, network)
    for name, function in vars(module).items()
    if inspect.iscoroutinefunction(function)
    if function.__module__ == module.__name__ and not name.startswith("_")
}
each_scenario = pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)


@pytest.fixture
def extras(scenario, request):
    names = list(inspect.signature(scenario).parameters)[1:]
    return [request.getfixturevalue(name) for name in names]


async def on_standard(scenario, extras):
    return await scenario(asyncio, *extras)


async def on_ours(scenario, extras):
    seen = await scenario(treadle.asyncio, *extras)
    assert not isinstance(asyncio.current_task(), asyncio.Task)
    return seen


def under_stress(scenario, extras, rounds):
    """Four loops at a time, beside a thread that collects, so that steps are held up anywhere."""
    from treadle.routines import go

    over = threading.Event()

    def collect():
        while not over.wait(0.02):
            gc.collect(0)

    def repeat():
        return [treadle.asyncio.run(scenario(treadle.asyncio, *extras)) for _ in range(rounds)]

    collector = threading.Thread(target=collect)
    collector.start()
    try:
        return [seen for routine in [go(repeat) for _ in range(4)] for seen in routine.result()]
    finally:
        over.set()
        collector.join()


def result_of(client, function, *args):
    job = client.submit(function, *args)
    try:
        return job.result(timeout=PATIENCE)
    finally:
        job.cancel()
        print(logs := job.logs(), file=sys.stderr)
        assert not logs


@each_scenario
def test_ours_does_what_the_standard_one_does(each_width, scenario, extras):
    expected = result_of(each_width, on_standard, scenario, extras)
    assert result_of(each_width, on_ours, scenario, extras) == expected


@pytest.mark.slow
@each_scenario
def test_it_still_does_under_stress(each_width, scenario, extras):
    expected = result_of(each_width, on_standard, scenario, extras)
    assert result_of(each_width, under_stress, scenario, extras, 10) == [expected] * 40
