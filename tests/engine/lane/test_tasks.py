"""Tasks that are not durable go through shared memory, and behave as any other job's."""

import os
import sys
import threading
import time

import pytest

import treadle
from tests.harness import PATIENCE, ends, needs_lane
from tests.harness.lane import in_lane

pytestmark = needs_lane


def test_a_flood_from_many_threads_overfills_both_rings_and_loses_nothing(lane):
    def flood(base):
        jobs = [lane.submit(bytes, n % 300) for n in range(base, base + 30_000)]
        wrong.extend(n for n, job in enumerate(jobs, base) if job.result() != bytes(n % 300))
        done.append(base)

    wrong, done = [], []
    threads = [threading.Thread(target=flood, args=(base,)) for base in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert (wrong, len(done)) == ([], 3)


def test_tasks_run_in_order_though_nobody_waits_for_them(start, gate):
    def note(n):
        order = vars(treadle.current().local).setdefault("order", [])
        order.append(n)
        return bytes(100)

    with start("--workers=1").connect() as client:
        lane = client.options(durable=False)
        for n in range(40_000):
            lane.submit(note, n)
        lane.submit(lambda door: door.ring(treadle.current().local.order), gate.door)
        assert gate.next().note == list(range(40_000))


def test_a_task_that_blocks_after_many_quick_ones_holds_up_no_other(lane, gate):
    for _ in range(1000):
        lane.submit(abs, 1).result()
    slow = lane.submit(gate.door.wait)
    assert lane.submit(abs, -1).result(PATIENCE) == 1
    gate.next().release()
    assert slow.result() is None


def test_errors_are_those_of_any_job(lane):
    with pytest.raises(ZeroDivisionError) as caught:
        lane.submit(lambda: 1 / 0).result()
    assert caught.traceback[-1].name == "<lambda>"
    with pytest.raises(treadle.RemoteError, match="SystemExit"):
        lane.submit(sys.exit, 3).result()
    with pytest.raises(treadle.SerializationError, match="the result"):
        lane.submit(threading.Lock).result()
    with pytest.raises(treadle.SerializationError, match="the arguments"):
        lane.submit(len, threading.Lock())
    with pytest.raises(KeyError) as caught:
        lane.submit({}.pop, "x" * 300_000).result()
    assert len(caught.value.args[0]) == 300_000
    with pytest.raises(TypeError, match="needs a function"):
        lane.submit(None)


def test_each_task_has_its_own_id_log_and_status(lane, gate):
    def talk(door):
        print("from", treadle.current().id)
        door.wait()
        return treadle.current().index

    jobs = [lane.options(meta={"a": 1}).submit(talk, gate.door) for _ in range(3)]
    visitors = [gate.next(), gate.next()]
    assert [job.status().state for job in jobs] == ["running", "running", "queued"]
    assert next(jobs[0].stream_logs()).startswith("from")
    with pytest.raises(TimeoutError, match="has not finished"):
        jobs[0].result(0.01)
    [visitor.release() for visitor in visitors]
    gate.next().release()
    assert [(job.result(), job.logs()) for job in jobs] == [
        (None, f"from {it.id}\n") for it in jobs
    ]
    status = lane.job(jobs[2].id).status()
    assert (status.state, status.name, status.meta, status.attempts) == (
        "succeeded",
        "talk",
        {"a": 1},
        1,
    )
    assert status.submitted_at < status.started_at < status.finished_at
    assert len({job.id for job in jobs}) == 3
    assert isinstance(jobs[0], treadle.Job)
    with pytest.raises(TypeError, match="one value"):
        list(jobs[0])


@pytest.mark.threads_only
def test_a_task_leaves_no_variable_or_process_to_the_next(start):
    def litter():
        import decimal
        import subprocess

        os.environ["LITTER"] = "1"
        decimal.getcontext().prec = 5
        return subprocess.Popen(["sleep", "3600"]).pid

    def look():
        import decimal

        return os.getenv("LITTER"), decimal.getcontext().prec

    with start("--workers=1").connect() as client:
        before, child, after = client.options(durable=False).submit_many(
            lambda it: it(), [look, litter, look]
        )
        assert after.result() == before.result()
        assert ends(child.result())


def test_a_task_may_wait_for_its_own_jobs(start):
    with start("--workers=1").connect() as client:
        job = client.options(durable=False).submit(
            lambda: treadle.current().client.submit(abs, -4).result()
        )
        assert (job.result(), in_lane(job)) == (4, True)


def test_other_jobs_and_lanes_get_their_turns(start):
    daemon = start("--workers=1")
    with daemon.connect() as greedy, daemon.connect() as other:
        flood = greedy.options(durable=False).submit_many(time.sleep, [0.005] * 50_000)
        flood[0].result()
        assert other.submit(abs, -1).result() == 1
        assert other.options(durable=False).submit(abs, -2).result() == 2
        assert flood[-1].status().state == "queued"
