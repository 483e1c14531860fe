"""One bad item does not cost the good ones."""

import operator
import os
import subprocess
import threading
import time

import pytest

import treadle
from tests.harness import NEVER_KILLS, spin


def invert(i):
    return 1 / (i % 1000)


def test_skip_leaves_bad_items_out_and_lists_them(client):
    job = client.options(on_error="skip").map(invert, range(5000))
    assert job.result() == [invert(i) for i in range(5000) if i % 1000]
    assert [(index, item, type(error)) for index, item, error in job.errors()] == [
        (i, i, ZeroDivisionError) for i in range(0, 5000, 1000)
    ]
    assert job.status().done == 5000


def test_return_puts_the_exception_in_the_items_place(client):
    job = client.options(on_error="return").map(
        lambda i: threading.Lock() if i == 50 else 1 / i, range(99)
    )
    values = job.result()
    assert isinstance(values[0], ZeroDivisionError)
    assert isinstance(values[50], treadle.SerializationError)
    assert values[1:50] + values[51:] == [1 / i for i in range(1, 99) if i != 50]
    with pytest.raises(treadle.TreadleError, match="is for maps"):
        client.options(on_error="return").map_reduce([], iter)


def test_max_errors_is_the_most_that_may_fail(client):
    assert (
        len(client.options(on_error="skip", max_errors=5).map(invert, range(5000)).result()) == 4995
    )
    with pytest.raises(ZeroDivisionError):
        client.options(on_error="skip", max_errors=4).map(invert, range(5000)).result()
    with pytest.raises(ValueError, match="max_errors needs on_error"):
        client.options(max_errors=4).map(invert, [])


@pytest.mark.parametrize("combine", [None, operator.add, lambda a, b: a + b])
def test_a_mapper_that_fails_halfway_leaves_no_pairs(client, combine):
    def mapper(i):
        for _ in range(300):
            yield "count", 1
        if i % 10 == 0 and (i == 0 or treadle.current().attempt == 1):
            raise ValueError(i)

    tolerant = client.options(on_error="skip", retries=1)
    job = tolerant.map_reduce(
        range(100), mapper, combine=combine, reduce=lambda _, values: sum(values)
    )
    assert job.result() == {"count": 99 * 300}
    assert [error.index for error in job.errors()] == [0]


def test_retried_items_keep_their_place(client):
    def flaky(i):
        if i % 50 == 0 and treadle.current().attempt < 3:
            raise ConnectionError
        return i

    patient = client.options(retries=2, retry_on=OSError)
    assert patient.map(flaky, range(2000)).result() == list(range(2000))
    assert patient.map_reduce(range(2000), lambda i: [(0, flaky(i))]).result() == {
        0: list(range(2000))
    }
    for hasty in (patient.options(retries=1), patient.options(retry_on=KeyError)):
        with pytest.raises(ConnectionError):
            hasty.map(flaky, range(100)).result()


def test_a_calls_retries_back_off(client, gate):
    door = gate.door
    job = client.options(retries=3).submit(lambda: (door.ring(time.monotonic()), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        job.result()
    assert job.status().attempts == 4
    times = [gate.next().note for _ in range(4)]
    assert all(times[retry + 1] - times[retry] >= 0.05 * 2**retry for retry in range(3))


@pytest.mark.parametrize("hang", [spin, lambda: time.sleep(600), lambda: sum(range(10**15))])
def test_item_timeout_costs_only_the_slow_item(start, hang):
    with start("--stop-grace=0.3").connect() as client:
        limited = client.options(item_timeout=0.5)
        job = limited.options(on_error="skip").map(lambda i: hang() if i == 30 else i, range(60))
        assert job.result() == [i for i in range(60) if i != 30]
        ((index, item, error),) = job.errors()
        assert (index, item, type(error)) == (30, 30, treadle.JobTimedOut)
        with pytest.raises(treadle.JobTimedOut):
            limited.submit(hang).result()


def test_a_failure_is_prompt_though_another_item_is_stuck(start, gate):
    door = gate.door
    with start("--stop-grace=0.3").connect() as client:
        job = client.map(lambda i: (door.wait(i), 1 / i), range(2))
        min(gate.next(), gate.next(), key=lambda visitor: visitor.note).release()
        with pytest.raises(ZeroDivisionError):
            job.result()


@pytest.mark.parametrize("ending", ["fail", "cancel"])
def test_finished_values_stay_and_retry_runs_only_the_rest(start, gate, ending):
    door = gate.door

    def work(i):
        if i == 700 and treadle.current().attempt == 1:
            door.ring()
            spin() if ending == "cancel" else 1 / 0
        return i, treadle.current().attempt

    with start("--workers=1").connect() as client:
        job = client.map(work, range(1000))
        gate.next()
        if ending == "cancel":
            job.cancel()
        values = []
        with pytest.raises((ZeroDivisionError, treadle.JobCancelled)):
            values += job
        assert values == [(i, 1) for i in range(700)]
        assert list(job.finished()) == list(enumerate(values))
        assert job.status().done == 700
        assert job.retry().result() == values + [(i, 2) for i in range(700, 1000)]
        with pytest.raises(treadle.TreadleError, match="nothing to retry"):
            job.retry()


def test_an_item_that_is_cut_short_by_its_context_has_no_value(client, gate):
    door = gate.door

    def work(_):
        if treadle.current().attempt > 1:
            return "whole"
        door.ring()
        return treadle.current().context.wait() and "partial"

    job = client.map(work, range(2))
    gate.next()
    gate.next()
    job.cancel()
    assert job.retry().result() == ["whole", "whole"]


@pytest.mark.parametrize(
    "wait", [lambda: os.system("sleep 600"), lambda: subprocess.run(["sleep", "600"])]
)
def test_item_timeout_ends_a_wait_for_a_subprocess_and_the_map_goes_on(start, wait):
    with start(NEVER_KILLS).connect() as client:
        limited = client.options(item_timeout=0.5, on_error="skip")
        job = limited.map(lambda i: wait() if i else os.system("exit 3"), range(2))
        assert (job.result(), job.status().attempts) == ([3 << 8], 1)


def test_retry_gives_skipped_items_another_chance(client):
    def second_time(i):
        return (i, treadle.current().attempt) if i != 3 or treadle.current().attempt > 1 else 1 / 0

    job = client.options(on_error="skip").map(second_time, range(5))
    assert len(job.result()) == 4
    assert job.retry().result() == [(0, 1), (1, 1), (2, 1), (3, 2), (4, 1)]
    assert list(job.errors()) == []


def test_a_map_does_not_resume_over_a_changed_file(start, folder):
    (folder / "in.txt").write_text("1\n0\n")
    with start("--workers=1").connect() as client:
        job = client.map(lambda line: 1 / int(line), treadle.lines(folder / "in.txt"))
        with pytest.raises(ZeroDivisionError):
            job.result()
        (folder / "in.txt").write_text("5\n6\n7\n")
        with pytest.raises(OSError, match="has changed since"):
            job.retry().result()
