"""Repeatable randomness, ranges, and what a worker keeps."""

import random
import sys
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
from tests.harness import older_python


def draws(_):
    current = treadle.current()
    return current.random.random(), current.random.random(), float(current.rng.random())


def test_each_item_has_its_own_stream_for_any_workers_and_any_way_of_running_it(client, start):
    expected = client.options(seed=7).map(draws, range(40)).result()
    assert len({number for each in expected for number in each}) == 120
    assert expected[3][0] == random.Random("7/3").random()
    with start("--workers=5", f"--runtime=old={older_python('3.10')}").connect() as other:
        seeded = other.options(seed=7)
        assert seeded.map(draws, list("x" * 40)).result() == expected
        assert seeded.options(runtime="old").map(draws, range(40)).result() == expected
        assert [job.result() for job in seeded.submit_many(draws, range(40))] == expected
        grouped = seeded.map_reduce(range(40), lambda n: [(0, draws(n))]).result()
        assert grouped == {0: expected}
    for seed in (8, "7", None):
        assert not set(client.options(seed=seed).map(draws, range(40)).result()) & set(expected)
    assert client.submit(draws, 0).result() != client.submit(draws, 0).result()


def test_a_retry_and_each_reducer_start_their_stream_afresh(client):
    def second_try(n):
        drawn = draws(n)
        return drawn if treadle.current().attempt == 2 else 1 / 0

    seeded = client.options(seed=0)
    assert (
        seeded.options(retries=1).map(second_try, [0]).result() == seeded.map(draws, [0]).result()
    )
    reduced = seeded.map_reduce(range(50), lambda n: [(n, n)], reduce=lambda *_: draws(0)).result()
    assert len(set(reduced.values())) == 1


def test_no_other_job_disturbs_a_seeded_generator(client, gate):
    def task(n, generator=lambda: random):
        generator().seed(n)
        time.sleep(0.01)
        return generator().random()

    expected = [random.Random(n).random() for n in range(8)]
    assert (
        client.map(lambda n: task(n, lambda: treadle.current().random), range(8)).result()
        == expected
    )
    assert [
        job.result() for job in client.options(isolated=True).submit_many(task, range(8))
    ] == expected

    first = client.submit(lambda door: (random.seed(1), door.wait(), random.random())[2], gate.door)
    visitor = gate.next()
    client.submit(lambda: random.seed(2)).result()
    visitor.release()
    assert first.result() == expected[1]


def test_generators_are_made_only_when_used(start):
    with start().connect() as client:
        seeded = client.options(seed=1)
        assert seeded.map(lambda _: "numpy" in sys.modules, [0]).result() == [False]


def test_a_seed_must_mean_the_same_everywhere(client):
    with pytest.raises(ValueError, match="seed must be"):
        client.options(seed=object())


@settings(max_examples=40)
@given(
    st.integers(-(2**70), 2**70) | st.integers(-9, 9),
    st.integers(-(2**62), 2**62).filter(bool) | st.just(-1),
    st.integers(0, 9),
)
def test_a_range_gives_its_numbers(client, start, step, count):
    numbers = range(start, start + step * count, step)
    assert client.map(int, numbers).result() == list(numbers)


def test_a_vast_range_is_never_written_out(client):
    job = client.map(abs, range(0, -(10**15), -1))
    values = iter(job)
    assert [next(values) for _ in range(3)] == [0, 1, 2]
    assert (job.cancel(), job.status().total) == (True, 10**15)


def test_local_lasts_from_item_to_item_on_one_worker(client):
    def mine(_):
        return (
            vars(treadle.current().local).setdefault("thread", threading.get_ident())
            == threading.get_ident()
        )

    assert all(client.map(mine, range(2000)).result())
