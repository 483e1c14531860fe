"""Uses of the API. mypy and pyright must report the lines marked `error`, and no other."""

import operator
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, assert_type

import treadle
from treadle import Job
from treadle.routines import Chan, Handle, Receiver, go


def add(a: int, b: int) -> int:
    return a + b


def half(number: int) -> float:
    return number / 2


async def fetch(url: str) -> bytes:
    return url.encode()


def words(line: str) -> Iterator[tuple[str, int]]:
    return ((word, 1) for word in line.split())


def mean(word: str, counts: list[int]) -> float:
    return sum(counts) / len(counts)


def pair_length(pair: tuple[str, int]) -> int:
    return len(pair[0])


def calls(client: treadle.Client) -> None:
    assert_type(client.submit(add, 1, 2).result(), int)
    assert_type(client.submit(add, 1, b=2).retry(), Job[int])
    assert_type(client.submit(fetch, "url").result(timeout=1), bytes)
    assert_type(client.submit("registered", 1).result(), Any)
    assert_type(client.submit_many(half, [1]), list[Job[float]])
    assert_type(client.submit_many(fetch, ["url"]), list[Job[bytes]])
    client.submit(add, "x", 2)  # error
    client.submit(add, 1)  # error
    client.submit(fetch, 1)  # error
    client.submit_many(half, ["x"])  # error
    client.submit(add, 1, 2).top(1)  # error


def bare_job(job: Job) -> None:
    assert_type(job.result(), Any)


def shared_values(client: treadle.Client) -> None:
    one = client.put(1)
    assert_type(one, treadle.Shared[int])
    assert_type(client.submit(add, one.ref, 2).result(), int)
    client.submit(add, client.put("x").ref, 2)  # error


def maps(client: treadle.Client) -> None:
    job = client.map(half, range(3))
    assert_type(job.result(), list[float])
    assert_type(next(iter(job)), float)
    assert_type(job.top(1), list[float])
    assert_type(next(job.finished()), tuple[int, float])
    assert_type(client.map(fetch, treadle.lines("urls.txt")).result(), list[bytes])
    assert_type(client.map(fetch, client.map(str, [1])).result(), list[bytes])
    assert_type(client.map(lambda n: n + 1, [1]).result(), list[int])
    client.map(half, ["x"])  # error
    client.map(half, treadle.lines("numbers.txt"))  # error
    client.map(fetch, job)  # error


def map_reduces(client: treadle.Client, lines: list[str]) -> None:
    assert_type(client.map_reduce(lines, words).result(), dict[str, list[int]])
    assert_type(client.map_reduce(lines, words, combine=operator.add).result(), dict[str, int])
    assert_type(client.map_reduce(lines, words, combine=max).result(), dict[str, int])
    assert_type(client.map_reduce(lines, words, reduce=mean).result(), dict[str, float])
    job = client.map_reduce(treadle.lines("*.txt"), words, combine=add)
    assert_type(job.top(3), list[tuple[str, int]])
    assert_type(client.map(pair_length, job).result(), list[int])
    client.map_reduce(lines, lambda line: [(line, 1)], combine=lambda a, b: a + b)
    client.map_reduce(lines, words, combine=add if lines else None, reduce=mean if lines else None)
    client.map_reduce([1], words)  # error
    client.map_reduce(lines, words, combine=half)  # error
    client.map_reduce(lines, words, combine=int)  # error
    client.map_reduce(lines, words, reduce=add)  # error


def options(client: treadle.Client) -> None:
    assert_type(client.options(retries=2, durable=False).submit(add, 1, 2).result(), int)
    assert_type(client.options(on_error="skip").map(half, [1]).result(), list[float])
    assert_type(client.options(on_error="return").map(half, [1]).result(), Any)
    assert_type(client.options(output="a.csv").options(retries=1).map(half, [1]).result(), Any)
    client.options(on_error="return").map(half, ["x"])  # error
    client.options(output="a.csv").map_reduce([1], words)  # error
    client.options(retries="2")  # error
    client.options(retrys=2)  # error
    client.options(on_error="ignore")  # error
    client.options(priority=1).submit(add, "x", 2)  # error


async def on_a_loop(lines: list[str]) -> None:
    async with treadle.aio.local() as client:
        assert_type(await (await client.submit(add, 1, 2)), int)
        assert_type(await (await client.options(retries=1).submit(fetch, "url")).result(), bytes)
        assert_type(await client.submit_many(half, [1]), list[treadle.aio.Job[float]])
        assert_type(await client.put(1), treadle.Shared[int])
        counts = await client.map_reduce(lines, words, combine=operator.add)
        assert_type(await counts, dict[str, int])
        async for length in await client.map(pair_length, counts):
            assert_type(length, int)
        await client.submit(add, "x", 2)  # error
        await client.map(half, lines)  # error
        await client.map(half, counts)  # error
        await client.options(on_error="return").map(half, lines)  # error
        client.options(retries="2")  # error


def executors(client: treadle.Client) -> None:
    with treadle.Executor() as pool:
        assert_type(pool.submit(add, 1, 2), Future[int])
        assert_type(pool.submit(fetch, "url"), Future[bytes])
        assert_type(pool.map(add, [1], [2], chunksize=8), Iterator[int])
        pool.submit(add, "x", 2)  # error
        pool.map(half, ["x"])  # error
    assert_type(client.executor().map(half, [1]), Iterator[float])


def on_a_cluster(cluster: treadle.dask.Cluster) -> None:
    assert_type(cluster.options(shares=2).map(half, [1]).result(), list[float])
    cluster.submit(add, "x", 2)  # error


def channels() -> None:
    numbers = Chan[int](8)
    assert_type(numbers.recv(), int)
    assert_type(numbers.receiver(), Receiver[int])
    assert_type(next(iter(numbers)), int)
    assert_type(go(add, 1, 2), Handle[int])
    numbers.send("x")  # error
    numbers.sender().send("x")  # error
    go(add, "x", 2)  # error
