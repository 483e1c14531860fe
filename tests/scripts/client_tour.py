"""Uses each part of the client that rests on one of its dependencies.

Usage: client_tour.py ADDRESS
"""

import asyncio
import operator
import sys
import traceback

import rich.console

import treadle


def divide(n):
    return 6 // n


def use(transport):
    with treadle.connect(sys.argv[1], transport=transport) as client:
        job = client.map(len, [bytes(n) for n in (1, 3 << 20)])
        assert job.result(progress=True) == [1, 3 << 20]
        assert job.status().state == "succeeded"
        rich.console.Console(file=sys.stderr).print(client.timeline(job))
        counts = client.map_reduce(["a", "b", "a"], lambda it: [(it, 1)], combine=operator.add)
        assert counts.result() == {"a": 2, "b": 1}
        with client.executor() as pool:
            assert list(pool.map(divide, [2, 3])) == [3, 2]
            error = pool.submit(divide, 0).exception()
        assert traceback.extract_tb(error.__traceback__)[-1][:3] == (__file__, 17, "divide")


async def use_in_asyncio(transport):
    async with treadle.aio.connect(sys.argv[1], transport=transport) as client:
        assert await (await client.submit(divide, 2)) == 3
        assert [n async for n in await client.map(divide, [1, 2])] == [6, 3]


for transport in ("local", "grpc"):
    use(transport)
    asyncio.run(use_in_asyncio(transport))
    print(transport)
