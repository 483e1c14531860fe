"""A job that ends its engine fails alone."""

import ctypes
import operator
import os
import signal
import time

import pytest

import treadle
from tests.harness import ends


def segfault():
    ctypes.string_at(0)


@pytest.mark.parametrize(
    ("crash", "cause"),
    [
        (lambda: os.abort(), "SIGABRT"),
        (lambda: os._exit(7), "exited with status 7"),
        (lambda: os._exit(0), "exited with status 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
    ],
)
def test_a_job_that_always_crashes_fails_and_its_neighbours_succeed(client, crash, cause):
    jobs = client.submit_many(lambda i: crash() if i == 20 else i, range(60))
    guilty = jobs.pop(20)
    with pytest.raises(treadle.WorkerCrashed, match=cause):
        guilty.result()
    assert 2 <= guilty.status().attempts <= 4
    assert [job.result() for job in jobs] == [i for i in range(60) if i != 20]


@pytest.mark.unsanitized
def test_a_crash_comes_with_its_stack_and_last_words(client):
    job = client.submit(lambda: (print("about to"), segfault()))
    with pytest.raises(treadle.WorkerCrashed, match=r"(?s)SIGSEGV.*test_crashes\.py.* in segfault"):
        job.result()
    assert job.logs() == "about to\n" * 2


def test_suspects_rerun_side_by_side_and_the_bystander_keeps_its_retry(client, gate):
    door = gate.door

    def bystander():
        door.wait("bystander")
        if treadle.current().attempt == 2:
            raise ValueError("this takes the one retry")
        return "done"

    innocent = client.options(retries=1).submit(bystander)
    gate.next()
    guilty = client.submit(lambda: (door.wait("guilty"), os.abort()))
    gate.next().release()
    first, second = gate.next(), gate.next()
    assert {first.note, second.note} == {"bystander", "guilty"}
    assert first.pid != second.pid
    first.release()
    second.release()
    gate.next().release()
    assert innocent.result() == "done"
    with pytest.raises(treadle.WorkerCrashed):
        guilty.result()


def test_a_crash_spends_the_guilty_jobs_retries_if_retry_on_allows(client):
    def crash_twice():
        return treadle.current().attempt if treadle.current().attempt > 2 else os.abort()

    assert client.options(retries=1).submit(crash_twice).result() == 3
    with pytest.raises(treadle.WorkerCrashed):
        client.options(retries=1, retry_on=ValueError).submit(crash_twice).result()


def crash_on(*bad):
    return lambda item: os.abort() if item in bad else item


def test_a_map_fails_by_its_guilty_item(client):
    job = client.map(crash_on(4321), range(10_000))
    with pytest.raises(treadle.WorkerCrashed, match="item 4321"):
        job.result()
    assert [error.index for error in job.errors()] == [4321]


def test_a_tolerant_map_loses_only_its_guilty_items(client):
    bad = (0, 1, 2, 3, 4, 5, 777, 2999)
    job = client.options(on_error="return").map(crash_on(*bad), range(3000))
    values = [type(it) if isinstance(it, Exception) else it for it in job.result()]
    assert values == [treadle.WorkerCrashed if i in bad else i for i in range(3000)]
    assert [(error.index, error.item) for error in job.errors()] == [(i, i) for i in bad]


def test_a_tolerant_mapreduce_loses_only_its_guilty_items(client):
    check = crash_on(10, 900)
    job = client.options(on_error="skip").map_reduce(range(1000), lambda i: [(0, check(i))])
    assert job.result() == {0: [i for i in range(1000) if i not in (10, 900)]}
    assert [error.index for error in job.errors()] == [10, 900]


def test_a_crash_outside_any_item_is_bounded_too(client):
    tolerant = client.options(on_error="skip")
    job = tolerant.map_reduce([1], lambda i: [(i, i)], reduce=lambda *_: os.abort())
    with pytest.raises(treadle.WorkerCrashed):
        job.result()
    assert job.status().attempts == 5


def test_a_mapreduce_that_crashes_in_mid_result_starts_afresh(client, gate):
    door = gate.door
    calls = []

    def reduce(key, values):
        calls.append(key)
        if len(calls) >= 35_000 and treadle.current().attempt == 1:
            door.ring()
            os.abort()
        return treadle.current().attempt

    def mapper(i):
        return [((treadle.current().attempt, i), 1)]

    job = client.map_reduce(range(100_000), mapper, combine=operator.add, reduce=reduce)
    assert job.result() == {(2, i): 2 for i in range(100_000)}
    assert not gate.is_empty()


def test_an_isolated_job_has_an_engine_to_itself_with_all_its_threads(client, gate):
    job = client.options(isolated=True).map(gate.door.wait, range(2))
    first, second = gate.next(), gate.next()
    first.release()
    assert first.pid == second.pid != client.submit(os.getpid).result()
    second.release()
    job.result()
    assert ends(first.pid)


def test_the_heartbeat_finds_a_stuck_engine(start):
    with start("--heartbeat-timeout=2").connect() as client:
        # The signal reaches the other threads first, so the job must not end meanwhile.
        guilty = client.submit(lambda: (os.kill(os.getpid(), signal.SIGSTOP), time.sleep(600)))
        with pytest.raises(treadle.WorkerCrashed, match="was stuck"):
            guilty.result()
        assert client.submit(abs, -1).result() == 1


@pytest.mark.unsanitized
def test_a_memory_overrun_fails_the_job_at_fault(start, gate):
    def hog():
        held = []
        while len(held) < 400:
            held.append(b"x" * (10 << 20))

    with start("--memory-limit=300M").connect() as client:
        bystander = client.submit(gate.door.wait)
        gate.next()
        with pytest.raises(treadle.WorkerCrashed, match="memory limit of 300 MiB"):
            client.submit(hog).result()
        gate.next().release()
        assert bystander.result() is None


@pytest.mark.unsanitized
def test_memory_is_blamed_on_who_cannot_fit_alone(start, gate):
    door = gate.door

    def hold(megabytes, then):
        held = [b"x" * (10 << 20) for _ in range(megabytes // 10)]
        then()
        return len(held)

    daemon = start("--memory-limit=400M")
    with daemon.connect() as client:
        isolated = client.options(isolated=True)
        client.submit(lambda: setattr(os, "leaked", b"x" * (130 << 20))).result()
        with pytest.raises(treadle.WorkerCrashed, match="memory limit"):
            isolated.submit(hold, 1000, int).result()

        neighbour = isolated.submit(hold, 100, door.wait)
        visitor = gate.next()
        fits = isolated.submit(hold, 330, lambda: time.sleep(0.2))
        while fits.status().attempts < 2:
            daemon.await_log("overran")
        visitor.release()
        assert neighbour.result() == 10
        assert fits.result() == 33


@pytest.mark.unsanitized
def test_an_engine_that_has_leaked_is_replaced_between_jobs(start):
    def leak():
        os.leaked = b"x" * (200 << 20)
        return os.getpid()

    with start("--recycle-size=150M").connect() as client:
        job = client.submit(leak)
        assert ends(job.result())
        assert job.status().attempts == 1
        assert client.submit(lambda: hasattr(os, "leaked")).result() is False
