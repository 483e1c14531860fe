"""Tasks that are not durable go through shared memory, and behave as any other job's."""

import asyncio
import dataclasses
import os
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
from tests.harness import PATIENCE, ends, needs_lane, run, spin, workers_are_free, write_files
from treadle import aio

pytestmark = needs_lane


@pytest.fixture
def lane(client):
    return client.options(durable=False)


def echo(*args, **kwargs):
    return args, kwargs


def in_lane(job):
    return type(job) is not treadle.Job and job._ordinary() is None


def same(a, b):
    """Stricter than ==, which takes 1 for True and 0.0 for -0.0."""
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b, strict=True))
    return repr(a) == repr(b)


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from([2**63 - 1, 2**63, -(2**63), -(2**63) - 1, "\ud800", "é" * 3000, b"x" * 4096])
    | st.floats()
    | st.text()
    | st.binary()
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(SCALARS, inner),
)


@settings(max_examples=300)
@given(st.lists(VALUES, max_size=3), st.dictionaries(st.text(), VALUES, max_size=2))
def test_any_value_comes_back_as_it_was_sent(client, args, kwargs):
    job = client.options(durable=False).submit(echo, *args, **kwargs)
    assert same(job.result(), (tuple(args), kwargs))
    assert in_lane(job)


def test_what_is_shared_deep_or_of_a_subclass_keeps_that(lane):
    class Count(int):
        pass

    shared, loop, deep = [1], [], ()
    loop.append(loop)
    for _ in range(100):
        deep = (deep,)
    a, b, ring, nest, count = lane.submit(echo, shared, shared, loop, deep, Count(3)).result()[0]
    assert (a is b, ring[0] is ring, nest, type(count)) == (True, True, deep, Count)


ARRAYS = {
    "small": lambda: np.arange(1024.0),
    "large": lambda: np.arange(1 << 20).reshape(1024, -1),
    "empty": lambda: np.zeros((0, 3), bool),
    "scalar": lambda: np.array(1.5, "f2"),
    "fortran": lambda: np.asfortranarray(np.arange(90_000).reshape(300, 300)),
    "strided": lambda: np.arange(100_000)[::3],
    "big-endian": lambda: np.arange(5, dtype=">i4"),
    "times": lambda: np.arange(50_000).astype("M8[s]"),
    "records": lambda: np.ones(3, [("a", "i1"), ("b", "f8")]),
    "objects": lambda: np.array([1, "a", None]),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_arrive_whole_and_writable_and_the_original_is_left_alone(lane, kind):
    def scribble(array):
        kept = array.copy()
        array[...] = np.zeros((), array.dtype)
        return kept

    array = ARRAYS[kind]()
    job = lane.submit(scribble, array)
    back = job.result()
    assert (back.dtype, back.flags.writeable, in_lane(job)) == (array.dtype, True, True)
    np.testing.assert_array_equal(back, ARRAYS[kind](), strict=True)
    np.testing.assert_array_equal(array, back, strict=True)


def mapping_of(address):
    with open("/proc/self/maps") as lines:
        for line in lines:
            first, end = (int(each, 16) for each in line.split()[0].split("-"))
            if first <= address < end:
                return line
    return None


@pytest.mark.parametrize(
    ("value", "address"),
    [
        (np.ones(1 << 18), lambda it: it.ctypes.data),
        (pa.table({"n": range(1 << 18)}), lambda it: it["n"].chunk(0).buffers()[1].address),
    ],
    ids=["numpy", "arrow"],
)
def test_large_buffers_are_views_at_both_ends_for_as_long_as_they_are_used(lane, value, address):
    there, back = lane.submit(lambda it: (mapping_of(address(it)), it), value).result()
    place = address(back)
    assert "memfd:treadle-lane" in there
    assert "memfd:treadle-lane" in mapping_of(place)
    assert np.array_equal(back, value)
    del back
    assert "memfd:treadle-lane" not in (mapping_of(place) or "")


def test_arguments_are_as_they_were_when_submitted(lane, queue):
    lane.pause(queue)
    values, array = [1], np.zeros(1 << 16)
    job = lane.options(queue=queue).submit(lambda a, b: (a, b.sum()), values, array)
    values.append(2)
    array += 1
    assert job.status().state == "queued"
    lane.resume(queue)
    assert job.result() == ([1], 0)


def test_a_function_is_loaded_once_on_each_worker(lane):
    def identify():
        return id(sys._getframe().f_code)

    assert len({job.result() for job in [lane.submit(identify) for _ in range(2000)]}) <= 2


def test_each_task_sees_what_its_function_refers_to_as_that_is_now(lane):
    names, cell, items = {"factor": 2}, 10, []
    exec("def helper(x): return x * factor\ndef task(x=1, *, y=0): return helper(x) + y", names)
    task, seen = names["task"], []

    def look():
        seen.append((lane.submit(task).result(), lane.submit(closure).result()))

    def closure():
        return cell

    look()
    names["factor"], cell = 3, 11
    look()
    task.__defaults__, cell = (2,), items
    look()
    task.__kwdefaults__["y"] = 1
    items.append(1)
    look()
    names["helper"] = abs
    look()
    assert seen == [(2, 10), (3, 11), (6, []), (7, [1]), (3, [1])]


def test_what_a_task_changes_of_its_function_does_not_reach_the_next(lane):
    names, items, count = {"calls": 0}, [], 0
    exec("def task():\n global calls\n calls += 1\n return calls", names)

    def counter():
        nonlocal count
        return (count := count + 1)

    for function in (names["task"], counter, lambda: items.append(1) or len(items)):
        assert [lane.submit(function).result() for _ in range(5)] == [1] * 5


def test_more_functions_than_the_engine_has_places_for(lane):
    functions = [lambda n=n: n for n in range(700)]
    for _ in range(2):
        assert [job.result() for job in list(map(lane.submit, functions))] == list(range(700))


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


def test_shared_values_and_a_scripts_classes(lane):
    @dataclasses.dataclass
    class Point:
        x: int

    handles = [lane.put(np.full(10, n)) for n in range(40)]
    jobs = [lane.submit(lambda it, at: Point(it[at.x]), each, Point(1)) for each in handles]
    assert [job.result() for job in jobs] == [*map(Point, range(40))]


def test_modules_travel_and_a_reload_takes_effect(script, folder):
    write_files(folder, {"helper.py": "def f(): return 1", "other.py": "class C: n = 5"})
    source = """
    import importlib, pathlib, helper, other
    lane, task = client.options(durable=False), lambda: helper.f()
    print(lane.submit(abs, -1).result(), lane.submit(task).result())
    print(lane.submit(getattr, other.C(), "n").result())
    pathlib.Path("helper.py").write_text("def f(): return 222")
    importlib.reload(helper)
    job = lane.submit(task)
    print(job.result(), job._ordinary())
    """
    assert script(source) == "1 1\n5\n222 None\n"


def test_input_past_the_limit_is_refused(start):
    with start("--max-input-size=1M").connect() as client:
        lane = client.options(durable=False)
        assert lane.submit(len, b"x").result() == 1
        with pytest.raises(treadle.LimitExceeded, match="max-input-size"):
            lane.submit(len, bytes(2 << 20))
        client._connection.server.max_input_bytes = 1 << 30  # A client that does not check.
        with pytest.raises(treadle.LimitExceeded, match="max-input-size"):
            lane.options(name="bold").submit(len, bytes(2 << 20)).result()


def test_options_that_need_the_daemon_and_a_missing_extension_take_the_ordinary_way(client, folder):
    for options in ({"retries": 1}, {"seed": 1}, {"isolated": True}):
        job = client.options(durable=False, **options).submit(abs, -1)
        assert (job.result(), type(job)) == (1, treadle.Job)
    with treadle.connect(client.address) as other:
        other._connection.server.lane_folder = bytes(folder)
        job = other.options(durable=False).submit(abs, -1)
        assert (job.result(), type(job)) == (1, treadle.Job)


def test_asyncio_is_woken_without_a_thread_for_it(client, gate):
    async def main():
        async with aio.connect(client.address) as each:
            lane = each.options(durable=False)
            assert await (await lane.submit(abs, -1)) == 1
            before = threading.active_count()
            jobs = [await lane.submit(abs, -n) for n in range(3000)]
            assert await asyncio.gather(*jobs) == list(range(3000))
            assert threading.active_count() <= before
            slow = await lane.submit(lambda: (print("hi"), time.sleep(3600)))
            assert await anext(slow.stream_logs()) in ("hi", "hi\n")
            with pytest.raises(TimeoutError):
                await slow.result(0.01)
            assert (await slow.cancel(), (await slow.status()).state) == (True, "cancelled")
            with pytest.raises(treadle.WorkerCrashed):
                await (await lane.submit(os.abort))

    asyncio.run(main())


def test_the_client_works_on_free_threaded_python_without_grpcio(client):
    python = client.submit(lambda: sys.executable).result()
    source = """
import asyncio, sys, treadle
async def wait():
    async with treadle.aio.connect(client.address) as other:
        return await (await other.submit(abs, -4))
with treadle.local(2) as client, client.executor() as pool:
    job = client.options(durable=False).submit(abs, -2)
    print(client.submit(abs, -1).result(), job.result(), pool.submit(abs, -3).result(), end=" ")
    print(asyncio.run(wait()))
    print(job._ordinary(), sys._is_gil_enabled(), next(client.results()).result())
try:
    treadle.connect("127.0.0.1:1")
except treadle.TreadleError as error:
    print("only a unix socket" in str(error))
"""
    path = os.path.dirname(os.path.dirname(treadle.__file__))
    done = run(python, "-c", source, env={**os.environ, "PYTHONPATH": path})
    assert (done.stdout, done.stderr) == ("1 2 3 4\nNone False 1\nTrue\n", "")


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


def test_a_functions_attributes_are_as_they_were_when_submitted(lane):
    def scale():
        return getattr(scale, "by", 1)

    def count():
        count.calls = getattr(count, "calls", 0) + 1
        return count.calls

    def count_globally():
        globals()["calls"] = globals().get("calls", 0) + 1
        return globals()["calls"]

    assert lane.submit(scale).result() == 1
    scale.by = 10
    assert lane.submit(scale).result() == 10
    for counter in (count, count_globally):
        assert [lane.submit(counter).result() for _ in range(5)] == [1] * 5


def test_a_large_value_that_comes_twice_crosses_once(lane):
    assert lane.submit(lambda it: it[0] is it[1], [bytes(10_000)] * 2).result()
