"""The synchronous client runs coroutines by itself, and must leave an event loop out of that."""

import asyncio
import sys


def test_an_iterator_that_is_begun_on_an_event_loop_outlasts_it(client, queue):
    view = client.options(queue=queue)
    values, jobs = iter(view.map(abs, range(200_000))), view.submit_many(abs, [1, 2])
    deliveries = client.results(queue, timeout=30)

    async def begin():
        hooks = sys.get_asyncgen_hooks()
        first = next(values), next(deliveries)
        assert sys.get_asyncgen_hooks() == hooks
        return first

    value, job = asyncio.run(begin())
    assert [value, *values] == list(range(200_000))
    assert set(jobs) < {job, next(deliveries), next(deliveries)}
    deliveries.close()
