"""Jobs that submit jobs, and wait for them."""

import dataclasses
import enum
import os
import socket
import sys
import time

import numpy as np
import pytest

import treadle
from tests.harness import PATIENCE, needs_lane, spin, write_files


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

    # So that the timeout is not spent on starting an engine's client.
    single.submit(lambda: family and treadle.current().client.submit(int).result()).result()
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


def test_a_chain_finds_its_children_after_a_restart(start, gate):
    door = gate.door

    def chain(depth):
        if depth == 0:
            return door.wait() or 0
        return 1 + treadle.current().client.submit(chain, depth - 1).result()

    daemon = start()
    with daemon.connect() as client:
        job = client.submit(chain, 20)
        gate.next()
        daemon.kill()
        daemon.start()
        gate.next().release()
        assert job.result() == 20
        assert len(client.jobs()) == 21


def test_children_are_matched_in_any_process_and_any_order(start, gate):
    door = gate.door

    @dataclasses.dataclass(frozen=True)
    class Point:
        name: str

    class Color(enum.Enum):
        RED, GREEN, BLUE, BLACK = range(4)

    def parent():
        client, words = treadle.current().client, {f"word{n}" for n in range(40)}
        points = {Point(word) for word in words}
        ways = {
            "closure": lambda: client.submit(lambda: any(w in {"a", "b", "c"} for w in words)),
            "class": lambda: client.submit(lambda it: it, Point("a")),
            "other argument": lambda: client.submit(lambda it: it, Point("b")),
            "sets": lambda: client.submit(len, [points, set(Color), {frozenset(words), (1, "a")}]),
            "put": lambda: client.submit(len, client.put(words)),
            "other put": lambda: client.submit(len, client.put(words | {"more"})),
            "array": lambda: client.submit(len, client.put(np.arange(100_000))),
            "option": lambda: client.options(retries=1).submit(len, client.put(words)),
            "map": lambda: client.map(len, [words, [Point("a")], {"a": points}]),
            "other items": lambda: client.map(len, [words, [Point("b")], {"a": points}]),
            "range": lambda: client.map(abs, range(3)),
            "other range": lambda: client.map(abs, range(4)),
            "chained": lambda: client.map(str, client.map(abs, range(5))),
            "map_reduce": lambda: client.map_reduce([words], lambda it: [(len(it), 1)]),
        }
        step = 1 if treadle.current().attempt == 1 else -1
        jobs = {name: ways[name]() for name in list(ways)[::step]}
        items = ["x", "y", "z"][::step]
        jobs |= zip(items, client.submit_many(lambda it: it in words, items), strict=True)
        jobs |= {f"equal {n}": client.submit(os.urandom, 8) for n in range(2)}
        results = {name: job.result() for name, job in jobs.items()}
        door.wait({name: job.id for name, job in jobs.items()})
        return results["class"] == Point("a")

    daemon = start()
    with daemon.connect() as client:
        job = client.submit(parent)
        first = gate.next().note
        assert len(set(first.values())) == len(first)
        daemon.kill()
        daemon.start()
        second = gate.next()
        second.release()
        assert second.note == first
        assert job.result()


@pytest.mark.parametrize("kind", ["map", "async map", "mapper"])
def test_each_item_finds_its_own_children_when_it_is_retried(client, folder, kind):
    def item(_):
        current = treadle.current()
        ids = [current.client.submit(abs, 1).id for _ in range(2)]
        (folder / f"{current.index}.{current.attempt}").write_text(" ".join(ids))
        if current.attempt == 1:
            raise KeyError
        return [(each, 1) for each in ids]

    async def async_item(each):
        return item(each)

    view = client.options(retries=1)
    if kind == "mapper":
        ids = set(view.map_reduce([0] * 6, item).result())
    else:
        job = view.map(item if kind == "map" else async_item, [0] * 6)
        ids = {each for pairs in job.result() for each, _ in pairs}
    assert len(ids) == 12
    for index in range(6):
        assert (folder / f"{index}.1").read_text() == (folder / f"{index}.2").read_text()


def test_reducers_and_tasks_never_share_a_child(client):
    def child_id(*_):
        return treadle.current().client.submit(abs, 1).id

    reduced = client.map_reduce(range(20), lambda n: [(n, n)], reduce=child_id).result()
    assert len(set(reduced.values())) == 20
    tasks = client.options(durable=False).submit_many(child_id, [0] * 20)
    assert len({task.result() for task in tasks}) == 20
    for view in (client, client.options(retries=1)):  # The second has no lane.
        with view.executor() as executor:
            assert len(set(executor.map(child_id, [0] * 20))) == 20


@pytest.mark.parametrize("request_id", [None, "own"])
def test_a_child_that_was_cancelled_runs_again_with_its_parent(client, queue, request_id):
    def parent():
        current = treadle.current()
        view = current.client.options(queue=queue, request_id=request_id and queue)
        child = view.submit(abs, -3)
        if current.attempt == 1:
            raise KeyError
        current.client.resume(queue)
        return child.result()

    client.pause(queue)
    job = client.submit(parent)
    with pytest.raises(KeyError):
        job.result()
    [child] = client.jobs(queue=queue)
    with pytest.raises(treadle.JobCancelled):
        child.result()
    job.retry()
    assert job.result() == 3
    assert [each.id for each in client.jobs(queue=queue)] == [child.id]


def test_a_child_that_failed_runs_again_with_its_parent(client):
    def parent():
        return treadle.current().client.submit(lambda: 1 / (treadle.current().attempt - 1)).result()

    assert client.options(retries=1).submit(parent).result() == 1


def test_a_child_with_its_own_request_id_is_found_in_another_process(start, gate):
    door = gate.door

    def parent():
        client, words = treadle.current().client, {f"word{n}" for n in range(40)}
        jobs = [
            client.options(request_id="call").submit(len, words),
            client.options(request_id="closure").submit(lambda: len(words)),
            client.options(request_id="put").submit(len, client.put(words)),
            client.options(request_id="map").map(len, [words]),
            *client.options(request_id="many").submit_many(len, [words, frozenset(words)]),
        ]
        with Raises(treadle.TreadleError):
            client.options(request_id="call").submit(len, words | {"more"})
        door.wait([job.id for job in jobs])
        return [job.result() for job in jobs]

    daemon = start()
    with daemon.connect() as client:
        job = client.submit(parent)
        first = gate.next().note
        daemon.kill()
        daemon.start()
        second = gate.next()
        second.release()
        assert second.note == first
        assert job.result() == [40, 40, 40, [40], 40, 40]


@needs_lane
@pytest.mark.parametrize("is_cancelled", [True, False])
def test_a_task_that_does_not_succeed_takes_its_children_along(client, gate, is_cancelled):
    def parent(door):
        child = treadle.current().client.submit(time.sleep, 3600)
        door.ring(child.id)
        return child.result() if is_cancelled else 1 / 0

    quick = client.options(durable=False)
    task = quick.submit(parent, gate.door)
    child = client.job(gate.next().note)
    if is_cancelled:
        assert task.cancel()
    with pytest.raises(treadle.JobCancelled):
        child.result(PATIENCE)
