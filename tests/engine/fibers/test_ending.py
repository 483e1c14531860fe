"""Routines end with their job, and a deadlock fails it. PYTEST_DONT_REWRITE"""

import asyncio
import threading
import time

import pytest

import treadle
from tests.engine.fibers.bodies import park
from tests.harness import NEVER_KILLS, PATIENCE, spin, workers_are_free
from tests.harness.job_side import in_job, raises
from treadle.routines import (
    Chan,
    Deadlock,
    ErrGroup,
    Mutex,
    WaitGroup,
    after,
    go,
    recv_case,
    select,
    with_cancel,
)


def test_routines_end_with_their_job(client):
    def leave():
        started = WaitGroup(4)

        def stay(name, wait):
            try:
                started.done()
                wait()
            finally:
                print(f"{name}\n", end="")  # one write, so that threads do not mix their lines

        go(stay, "channel", Chan().recv)
        go(stay, "sleep", lambda: time.sleep(1000))
        go(stay, "event", threading.Event().wait)
        go(stay, "spin", spin)
        started.wait()
        time.sleep(0.02)

    job = client.submit(leave)
    job.result(timeout=PATIENCE)
    assert sorted(job.logs().split()) == ["channel", "event", "sleep", "spin"]


@pytest.mark.parametrize(
    "wait", [spin, lambda: Chan().recv(timeout=1000), lambda: time.sleep(1000)]
)
def test_cancellation_reaches_routines(start, gate, wait):
    def work(door):
        def stubborn():
            try:
                door.ring()
                wait()
            finally:
                door.ring("interrupted")

        def polite():
            treadle.current().context.wait()
            door.ring("saw the context")

        go(polite)
        go(stubborn).result()

    with start(NEVER_KILLS).connect() as client:
        job = client.submit(work, gate.door)
        gate.next()
        assert job.cancel()
        assert {gate.next().note, gate.next().note} == {"interrupted", "saw the context"}
        assert workers_are_free(client, gate)


def test_a_jobs_time_runs_while_only_its_routines_do(client):
    job = client.options(timeout=0.3).submit(lambda: go(spin).result())
    with pytest.raises(treadle.JobTimedOut):
        job.result(timeout=PATIENCE)


def test_only_exceptions_that_nobody_collects_are_logged_and_fail_the_job(client):
    def work():
        def fail(message):
            raise ValueError(message)

        go(fail, "dropped").join()
        kept = go(fail, "kept")
        kept.join()
        with raises(ValueError):
            go(fail, "collected").result()
        group = ErrGroup()
        group.go(fail, "in a group").join()
        return "fine"

    job = client.submit(work)
    with pytest.raises(ValueError, match="dropped"):
        job.result()
    reported = [line for line in job.logs().splitlines() if line.startswith("ValueError")]
    assert sorted(reported) == [f"ValueError: {it}" for it in ("dropped", "in a group", "kept")]
    assert job.logs().count("fail failed, and nobody asked why") == 3


def test_a_deadlock_fails_the_job_with_each_stack(each_width):
    def tangle():
        mutex = Mutex()
        mutex.acquire()

        def wants_the_mutex():
            with mutex:
                pass

        def wants_a_value():
            select(recv_case(Chan()), recv_case(with_cancel()))

        for _ in range(3):
            go(wants_a_value)
        go(wants_the_mutex).result()

    with pytest.raises(Deadlock) as caught:
        each_width.submit(tangle).result(timeout=PATIENCE)
    parts = [part.split("in ")[-1].split()[0] for part in str(caught.value).split(" at\n")[1:2]]
    assert parts == ["tangle"], str(caught.value)
    for words in "3 routines wait", "in wants_a_value", "1 routine waits", "in wants_the_mutex":
        assert words in str(caught.value)


def test_a_deadlock_is_found_in_a_map_and_without_routines(client):
    with pytest.raises(Deadlock):
        client.submit(lambda: Chan().recv()).result(timeout=PATIENCE)
    with pytest.raises(Deadlock):
        client.map(lambda _: go(Chan().recv).result(), range(8)).result(timeout=PATIENCE)


@in_job
def test_a_long_wait_that_can_end_is_no_deadlock():
    chan = Chan()
    go(lambda: chan.send(time.sleep(0.25)))
    chan.recv()
    go(lambda: chan.send(after(0.25).recv()))
    chan.recv()
    threading.Timer(0.25, chan.send, [None]).start()
    chan.recv()


@pytest.mark.parametrize("kind", ["routines", "coroutine"])
def test_stopping_does_not_wait_for_other_jobs_long_calls(start, gate, kind):
    def with_routines(door):
        chan = park(2)
        door.ring()
        chan.recv(PATIENCE)

    async def awaiting(door):
        door.ring()
        await asyncio.Future()

    with start("--workers=2", NEVER_KILLS).connect() as client:
        job = client.submit(with_routines if kind == "routines" else awaiting, gate.door)
        gate.next()
        others = [client.submit(gate.door.wait) for _ in range(2)]
        visitors = [gate.next() for _ in range(2)]
        assert job.cancel()
        assert job.logs() == ""
        for visitor in visitors:
            visitor.release()
        assert [(other.result(), other.status().attempts) for other in others] == [(None, 1)] * 2
