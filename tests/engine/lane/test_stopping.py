"""Cancellation, timeouts and pauses, for tasks in a lane."""

import os
import time

import pytest

import treadle
from tests.harness import needs_lane, spin, workers_are_free
from tests.harness.lane import in_lane

pytestmark = needs_lane


@pytest.mark.parametrize("wait", [spin, lambda: time.sleep(3600), lambda: os.system("sleep 3600")])
def test_cancelling_stops_one_task_and_no_other(lane, gate, wait):
    victim = lane.submit(lambda door: (door.ring(), wait()), gate.door)
    gate.next()
    bystander = lane.submit(gate.door.wait)
    visitor = gate.next()
    queued = lane.submit(gate.door.ring)
    assert (queued.cancel(), victim.cancel()) == (True, True)
    visitor.release()
    assert (bystander.result(), bystander.cancel(), in_lane(bystander)) == (None, False, True)
    for job in (victim, queued):
        with pytest.raises(treadle.JobCancelled):
            job.result()
    assert gate.is_empty()
    assert workers_are_free(lane, gate)


def test_a_timeout_is_each_tasks_own_and_a_failed_task_can_be_retried(lane, folder):
    view = lane.options(timeout=1)
    late = view.submit(lambda: (folder / "go").exists() or spin())
    quick = [view.submit(time.sleep, 0.05) for _ in range(25)]
    with pytest.raises(treadle.JobTimedOut):
        late.result()
    assert [job.result() for job in quick] == [None] * 25
    assert (late.status().state, in_lane(late)) == ("failed", True)
    (folder / "go").touch()
    assert late.retry().result() is True


def watch_context():
    while not treadle.current().context.done():
        pass


def outstay():
    try:
        spin()
    except BaseException:
        return "late"


@pytest.mark.parametrize(
    "work", [watch_context, lambda: treadle.current().context.wait(3600), outstay]
)
def test_a_timeout_reaches_the_context_and_no_late_value_counts(start, work):
    with start("--stop-grace=3600").connect() as client:
        lane = client.options(durable=False, timeout=1)
        with pytest.raises(treadle.JobTimedOut):
            lane.submit(work).result()
        assert lane.submit(lambda: treadle.current().context.done()).result() is False


def test_a_cancelled_task_has_the_daemons_grace_to_clean_up(start, gate, folder):
    def tidy(door):
        try:
            door.ring()
            spin()
        finally:
            time.sleep(1.3)
            (folder / "tidied").touch()

    with start("--stop-grace=3600").connect() as client:
        job = client.options(durable=False).submit(tidy, gate.door)
        gate.next()
        assert job.cancel()
        assert (folder / "tidied").exists()


def test_no_task_that_follows_a_pause_starts(lane, queue):
    view = lane.options(queue=queue)
    for _ in range(20):
        view.submit(abs, 1).result()
        lane.pause(queue)
        held = view.submit(time.monotonic)
        resumed = time.monotonic()
        lane.resume(queue)
        assert held.result() > resumed


def test_cancelling_the_lanes_own_job_cancels_its_tasks(start, gate):
    with start("--workers=1").connect() as client:
        jobs = client.options(durable=False).submit_many(
            lambda door: (door.ring(), spin()), [gate.door] * 3
        )
        gate.next()
        while not (ids := {span.job_id for span in client.activity() if span.job_id}):
            assert not jobs[0].status().finished_at
        assert client.job(ids.pop()).cancel()
        for job in jobs:
            with pytest.raises(treadle.JobCancelled):
                job.result()
        assert gate.is_empty()
