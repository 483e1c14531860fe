"""Single calls, and batches of them."""

import dataclasses
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import treadle
from tests.harness import python


def test_a_closure_gets_its_arguments(client):
    base = 10
    job = client.submit(lambda a, fn, self: base + a + fn + self, 1, fn=2, self=3)
    assert job.result() == 16
    status = job.status()
    assert (status.state, status.name, status.attempts) == ("succeeded", "<lambda>", 1)
    assert (status.done, status.total) == (1, 1)
    assert status.submitted_at <= status.started_at <= status.finished_at


@pytest.mark.threads_only
def test_jobs_run_on_threads_of_one_process_without_the_gil(client, gate):
    assert client.submit(lambda: sys._is_gil_enabled()).result() is False
    job = client.map(gate.door.wait, [1, 2])
    first, second = sorted([gate.next(), gate.next()], key=lambda visitor: visitor.note)
    assert first.pid == second.pid != os.getpid()
    first.release()
    next(iter(job))
    assert job.status().state == "running"
    second.release()
    assert job.result() == [None, None]


def test_current_describes_the_job_also_to_its_threads(client):
    def describe(_):
        with ThreadPoolExecutor(1) as pool:
            current = pool.submit(treadle.current).result()
        return current.id, current.attempt, current.index

    job = client.map(describe, ["a", "b"])
    assert job.result() == [(job.id, 1, 0), (job.id, 1, 1)]
    with pytest.raises(treadle.TreadleError, match="inside a job"):
        treadle.current()


def test_objects_of_the_callers_own_classes_travel_both_ways(client):
    @dataclasses.dataclass
    class Point:
        x: int

    assert client.map(lambda p: Point(p.x + 1), [Point(1), Point(2)]).result() == [
        Point(2),
        Point(3),
    ]
    assert client.submit(np.cumsum, np.arange(4)).result().tolist() == [0, 1, 3, 6]


def test_a_class_that_comes_back_keeps_its_own_methods(client):
    scale = [1]

    class Scaled:
        def get(self):
            return scale[0]

    returned = client.submit(Scaled).result()
    scale[0] = 2
    assert (returned.get(), Scaled().get()) == (2, 2)


def test_submit_many_tells_what_it_stored_before_an_error(client, queue):
    with pytest.raises(ZeroDivisionError) as caught:
        client.options(queue=queue).submit_many(abs, (1 / (700 - i) for i in range(999)))
    assert caught.value.submitted == client.jobs(queue=queue)[::-1] != []


def test_submit_many_gives_a_job_for_each_item(client):
    table = list(range(5000))
    jobs = client.submit_many(lambda i: table[i] * "x" if i != 7 else 1 / 0, range(2100))
    assert jobs[-1].result() == "x" * 2099
    with pytest.raises(ZeroDivisionError):
        jobs.pop(7).result()
    assert [len(job.result()) for job in jobs] == [i for i in range(2100) if i != 7]
    assert jobs[3].result() == "xxx"


def test_submit_many_keeps_small_and_large_items_in_order(client, queue):
    sizes = [1, 2, 5000, 3, 200_000, 200_000, 4, 900, 1100]
    items = [Fraction(size) if size == 3 else "x" * size for size in sizes]
    jobs = client.options(queue=queue, meta={"n": 1}).submit_many(
        lambda it: (it, treadle.current().id), items
    )
    assert [job.result() for job in jobs] == [
        (it, job.id) for it, job in zip(items, jobs, strict=True)
    ]
    assert client.jobs(queue=queue)[::-1] == jobs
    assert [job.status().meta for job in jobs] == [{"n": 1}] * len(jobs)


def test_one_call_of_a_batch_is_cancelled_or_retried_by_itself(client, queue):
    client.pause(queue)
    first, second, third = client.options(queue=queue).submit_many(abs, [-1, -2, -3])
    assert second.cancel()
    client.resume(queue)
    assert (first.result(), third.result()) == (1, 3)
    assert second.retry().result() == 2


def test_jobs_of_a_loop_start_though_nobody_waits_for_them(client, gate):
    door = gate.door
    for number in range(200):
        client.submit(abs, number)
    client.submit(door.ring)
    gate.next()


def test_a_large_argument_and_a_large_result(client):
    data = os.urandom(64 << 20)
    assert client.submit(lambda it: it[::-1], data).result() == data[::-1]


def test_a_wait_that_runs_out_leaves_the_job_running(client, gate):
    for submit in (client.submit, lambda fn: client.submit_many(fn, [0])[0]):
        job = submit(gate.door.wait)
        visitor = gate.next()
        with pytest.raises(TimeoutError):
            job.result(timeout=0.01)
        visitor.release()
        assert job.result() is None
        assert job.result(timeout=0) is None


def test_the_progress_bar_shows_the_name_as_text(client, capsys):
    client.options(name="[bold]\x1b[2Jx").map(abs, range(50)).result(progress=True)
    shown = capsys.readouterr().err
    assert "[bold]\\x1b[2Jx" in shown
    assert "50/50" in shown


def test_ctrl_c_ends_a_wait_and_spares_the_client(gate):
    script = """
import sys, socket, treadle
def hold(path):
    with socket.socket(socket.AF_UNIX) as gate:
        gate.connect(path); gate.sendall(b"[0, 0]\\n"); gate.recv(1)
with treadle.local(2) as client:
    try:
        client.submit(hold, sys.argv[1]).result()
    except KeyboardInterrupt:
        print(client.submit(abs, -5).result())
"""
    with python(script, gate.door.address, start_new_session=True) as process:
        gate.next()
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == "5\n"
