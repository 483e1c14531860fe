"""Contexts, wait groups and error groups. PYTEST_DONT_REWRITE"""

import time

import pytest

import treadle
from tests.client.routines.bodies import fail
from tests.harness.job_side import in_job, raises
from treadle import routines
from treadle.routines import (
    Chan,
    Context,
    ContextCancelled,
    ErrGroup,
    WaitGroup,
    go,
)


@in_job
def test_cancellation_goes_down_the_tree_only():
    parent = treadle.current().context.with_cancel()
    child, other = parent.with_timeout(1000), parent.with_cancel()
    other.cancel()
    assert (parent.err(), child.done()) == (None, False)
    waiter = go(child.wait)
    parent.cancel()
    assert waiter.result()
    with raises(ContextCancelled):
        child.check()
    assert not treadle.current().context.done()


@in_job
def test_the_earliest_deadline_counts():
    when = time.monotonic() + 0.02
    with routines.with_deadline(when) as parent:
        child = parent.with_timeout(1000)
        assert abs(child.deadline() - when) < 0.015
        assert child.wait()
    assert time.monotonic() >= when
    assert isinstance(child.err(), TimeoutError)
    assert Context().deadline() is None


@in_job
def test_a_wait_group_counts():
    group, ended = WaitGroup(1), []
    for number in range(50):
        group.go(ended.append, number)
    assert not group.wait(0.01)
    group.done()
    assert group.wait()
    assert sorted(ended) == list(range(50))


@in_job
def test_the_first_error_cancels_the_group():
    def follow():
        group.context.wait()
        fail("second")

    with raises(ValueError, "first"), ErrGroup() as group:
        followers = [group.go(follow) for _ in range(10)]
        group.go(fail, "first")
    assert all(follower.done() for follower in followers)


@in_job
def test_an_error_in_the_block_cancels_the_group():
    def follow():
        group.context.wait()
        group.context.check()

    with raises(ValueError, "block"), ErrGroup() as group:
        follower = group.go(follow)
        fail("block")
    assert follower.done()


@in_job
def test_a_group_keeps_to_its_limit():
    group, leave = ErrGroup(limit=2), Chan()
    assert [group.try_go(leave.recv) is not None for _ in range(3)] == [True, True, False]
    third = go(group.go, leave.recv)
    assert not third.join(0.02)
    group.set_limit(3)
    third.result()
    with raises(TimeoutError):
        group.wait(0.01)
    for _ in range(3):
        leave.send(None)
    group.wait()


@pytest.mark.parametrize("consumer", ["block", "sibling"])
@in_job
def test_a_groups_error_is_the_cause_and_not_the_closed_channel(consumer):
    def produce(chan, group):
        try:
            with chan:
                raise ValueError("the cause")
        finally:
            group.context.wait()  # So the consumer has failed first.

    with raises(ValueError, "the cause"), ErrGroup() as group:
        group.go(produce, chan := Chan(), group)
        chan.recv() if consumer == "block" else group.go(chan.recv)
