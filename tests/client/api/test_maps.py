"""A map draws its items, and gives its values, as it goes."""

import os
import tracemalloc
import weakref


def test_a_million_items_stream_in_order(client):
    job = client.map(lambda i: i * 2, (i for i in range(1_000_000)))
    assert all(value == 2 * i for i, value in zip(range(1_000_000), job, strict=True))
    assert job.status().done == job.status().total == 1_000_000


def test_a_generator_is_never_held_whole(client):
    class Item:
        def __reduce__(self):
            return bytes, (os.urandom(10_000),)

    alive, most = weakref.WeakSet(), 0

    def items():
        nonlocal most
        for _ in range(2000):
            alive.add(item := Item())
            most = max(most, len(alive))
            yield item

    assert client.map(len, items()).result() == [10_000] * 2000
    assert most < 100


def test_large_items_after_small_ones_are_not_drawn_all_at_once(client):
    def items():
        yield from [b""] * 4369
        yield from (bytes(1 << 20) for _ in range(200))

    tracemalloc.start()
    try:
        job = client.map(len, items())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(job) == 200 << 20
    assert peak < 150 << 20


def test_values_stream_while_the_map_runs(client, gate):
    door = gate.door
    values = iter(client.map(lambda i: door.wait() if i else "first", range(2)))
    visitor = gate.next()
    assert next(values) == "first"
    visitor.release()
    assert list(values) == [None]


def test_an_empty_map(client):
    assert client.map(abs, []).result() == []
