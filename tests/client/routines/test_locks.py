"""Locks, Once, and the decorators that are made of them. PYTEST_DONT_REWRITE"""

import asyncio
import os
import random
import time

import pytest

from tests.client.routines.bodies import fail
from tests.harness.job_side import in_job, raises
from treadle.routines import (
    ErrGroup,
    Mutex,
    Once,
    RWMutex,
    go,
    once,
    synchronized,
)


def count_badly(box):
    seen = box[0]
    time.sleep(0)
    box[0] = seen + 1


@in_job
def test_locks_keep_others_out():
    mutex, rw = Mutex(), RWMutex()

    def under(lock):
        def count(box):
            with lock:
                count_badly(box)

        return count

    for count in under(mutex), under(rw), synchronized(count_badly):
        box = [0]
        with ErrGroup() as group:
            for _ in range(500):
                group.go(count, box)
        assert box == [500]


@in_job
def test_readers_share_and_a_waiting_writer_goes_before_new_ones():
    rw = RWMutex()
    with rw.read(), rw.read():
        assert not rw.acquire(timeout=0.01)
        writer = go(rw.acquire)
        while rw.acquire_read(timeout=0):
            rw.release_read()
        assert not writer.done()
    assert writer.result()
    rw.release()
    assert rw.acquire_read(timeout=0)


@in_job
def test_once_shares_its_outcome():
    calls = []

    @once
    def load():
        time.sleep(0.01)
        calls.append(1)
        return object()

    assert len({handle.result() for handle in [go(load) for _ in range(20)]}) == len(calls) == 1
    first = Once()
    for message in "one", "two":
        with raises(ValueError, "one"):
            first.do(fail, message)


def test_copies_of_a_decorated_function_share_its_state(client):
    @once
    def token():
        return random.random()

    @synchronized
    def stay(depth):
        began = time.monotonic()
        time.sleep(0.002)
        return stay(depth - 1) if depth else (began, time.monotonic())

    seen = client.map(lambda _: (os.getpid(), token(), stay(1)), range(40)).result()
    for engine in {pid for pid, _, _ in seen}:  # There are several only in processes.
        tokens, stays = zip(*(it[1:] for it in seen if it[0] == engine), strict=True)
        assert len(set(tokens)) == 1
        assert (times := [time for pair in sorted(stays) for time in pair]) == sorted(times)
        assert client.submit(token).result() != tokens[0]


@in_job
def test_only_a_writer_that_holds_the_mutex_releases_it():
    mutex = RWMutex()
    with mutex.read():
        writer = go(mutex.acquire)
        while mutex.acquire_read(0):
            mutex.release_read()
            time.sleep(0)
        with raises(RuntimeError, "not locked for writing"):
            mutex.release()
    assert writer.result()


@pytest.mark.parametrize("decorator", [once, synchronized])
def test_a_function_whose_body_runs_later_is_not_decorated(decorator):
    for function in asyncio.sleep, lambda: (yield):
        with pytest.raises(TypeError, match="no coroutine or generator"):
            decorator(function)
