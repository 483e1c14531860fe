"""Jobs that submit jobs, and wait for them."""

import os
import socket
import sys
import time

import pytest

import treadle
from tests.harness import spin, write_files


@pytest.fixture(scope="module")
def single():
    with treadle.local(workers=1, max_engines=1) as client:
        yield client


def descend(depth, **options):
    if depth == 0:
        return 0
    return (
        1
        + treadle.current().client.options(**options).submit(descend, depth - 1, **options).result()
    )


def test_one_worker_reaches_any_depth(single):
    assert single.submit(descend, 300).result() == 300


def test_trees_of_calls_and_maps_finish_on_one_worker(single):
    def fib(n):
        jobs = treadle.current().client.submit_many(fib, [n - 1, n - 2] if n > 1 else [])
        return sum(job.result() for job in jobs) or n

    def table(n):
        client = treadle.current().client
        if n % 2:
            return sum(client.map(lambda x: x * n, range(10)))
        return client.map_reduce(
            range(10), lambda x: [(0, x * n)], reduce=lambda _, it: sum(it)
        ).result()[0]

    assert single.submit(fib, 9).result() == 34
    assert single.map(table, range(12)).result() == [45 * n for n in range(12)]


def test_more_parents_than_are_ever_sent_ahead(single):
    assert [job.result() for job in single.submit_many(descend, [1] * 300)] == [1] * 300


def test_isolated_children_finish_past_the_cap_on_engines(single):
    isolated = single.options(isolated=True)
    jobs = [isolated.submit(descend, 3, isolated=True) for _ in range(3)]
    assert [job.result() for job in jobs] == [3] * 3


def test_a_parent_hears_that_its_child_crashed_their_engine(single):
    def wear_out():
        try:
            treadle.current().client.submit(os.abort).result()
        except treadle.WorkerCrashed:
            return descend(2)

    assert single.submit(wear_out).result() == 2


def test_waiting_parents_do_not_add_to_the_workers(client):
    def leaf(_):
        start = time.monotonic()
        time.sleep(0.005)
        return start, time.monotonic()

    def parent(_):
        return [leaf(0), *treadle.current().client.map(leaf, range(5)).result(), leaf(0)]

    runs = [run for each in client.map(parent, range(12)).result() for run in each]
    assert max(sum(start <= time < end for start, end in runs) for time, _ in runs) == 2


@pytest.mark.parametrize("ending", ["cancelled", "timed out", "raises"])
def test_children_end_with_a_parent_that_does_not_succeed(single, gate, queue, ending):
    door = gate.door

    def family(depth):
        client = treadle.current().client.options(name=queue)
        if depth == 0:
            door.ring()
            spin()
        children = [client.submit(family, depth - 1) for _ in range(2)]
        if ending == "raises" and depth == 2:
            client.submit(int)
            raise KeyError
        return children[0].result()

    root = single.options(timeout=1.5 if ending == "timed out" else None).submit(family, 2)
    if ending == "cancelled":
        gate.next()
        root.cancel()
    with pytest.raises((treadle.JobCancelled, treadle.JobTimedOut, KeyError)):
        root.result()
    assert single.jobs(name=queue)
    for child in single.jobs(name=queue):
        with pytest.raises(treadle.JobCancelled):
            child.result()
    assert single.submit(abs, -1).result() == 1


def test_a_child_outlives_a_parent_that_succeeds(single):
    child = single.submit(lambda: treadle.current().client.submit(abs, -4).id).result()
    assert single.job(child).result() == 4


def test_errors_timeouts_large_values_and_classes_pass_between_them(single):
    class Point:
        pass

    def parent():
        client = treadle.current().client
        with Raises(ZeroDivisionError):
            client.submit(lambda: 1 / 0).result()
        held = client.options(queue="held")
        held.pause("held")
        with Raises(TimeoutError):
            held.submit(int).result(timeout=0.05)
        with Raises(treadle.TreadleError):
            client.executor()
        large = bytes(3 << 20)
        echoed = client.submit(lambda *it: it, large, client.put(large), Point()).result()
        return echoed[:2] == (large, large), type(echoed[2]) is Point, "grpc" in sys.modules

    assert single.submit(parent).result() == (True, True, False)


class Raises:
    """The engine has no pytest."""

    def __init__(self, kind):
        self.kind = kind

    def __enter__(self): ...

    def __exit__(self, kind, *_):
        if kind is None:
            raise AssertionError(f"no {self.kind}")
        return issubclass(kind, self.kind)


def test_children_have_their_parents_modules(script, folder):
    work = "import treadle\ndef leaf(n): return -n\n"
    work += "def root(): return treadle.current().client.map(leaf, [1]).result()"
    write_files(folder, {"work.py": work})
    assert script("\nimport work; print(client.submit(work.root).result())") == "[-1]\n"


def test_a_family_finishes_after_a_restart(start, gate):
    def child(address):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            connection.sendall(b"[0, null]\n")
            connection.recv(1)

    def parent(address):
        return treadle.current().client.options(request_id="once").submit(child, address).result()

    daemon = start("--workers=1")
    with daemon.connect() as client:
        job = client.submit(parent, gate.door.address)
        gate.next()
        daemon.kill()
        daemon.start()
        gate.next().release()
        assert job.result() is None
        assert len(client.jobs()) == 2


def test_an_item_times_out_while_its_child_has_the_only_slot(single):
    def parent(_):
        return treadle.current().client.submit(spin).result()

    with pytest.raises(treadle.JobTimedOut):
        single.options(item_timeout=0.3).map(parent, [1]).result()
    assert single.submit(abs, -1).result() == 1
