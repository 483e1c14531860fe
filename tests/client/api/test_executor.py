"""treadle.Executor does what the standard library documents of ProcessPoolExecutor."""

import asyncio
import concurrent.futures as futures
import dataclasses
import itertools
import os
import sqlite3
import sys
import threading
import time
import types
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing

import psutil
import pytest

import treadle
from tests.harness import (
    PATIENCE,
    ends,
    older_python,
    python,
    run,
    spin,
    workers_are_free,
    write_files,
)


@pytest.fixture
def pool(client):
    with client.executor() as pool:
        yield pool


def occupy(pool, gate):
    """Fills the workers, and all that is sent ahead, so that later tasks stay pending."""
    held = [pool.submit(gate.door.wait) for _ in range(2)]
    visitors = [gate.next() for _ in held]
    pool.submit(int)
    return visitors


def test_futures_are_real_and_work_with_wait_as_completed_and_asyncio(pool, gate):
    slow, quick = pool.submit(gate.door.wait), pool.submit(int, "17", base=8)
    visitor = gate.next()
    assert isinstance(slow, futures.Future)
    assert futures.wait([slow, quick], return_when=futures.FIRST_COMPLETED) == ({quick}, {slow})
    assert (quick.result(), slow.running(), slow.cancel()) == (15, True, False)
    called = threading.Event()
    slow.add_done_callback(lambda _: called.set())
    order = futures.as_completed([slow, quick])
    assert next(order) is quick
    visitor.release()
    assert list(order) == [slow]
    assert called.wait(PATIENCE)

    async def main():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(
            asyncio.wrap_future(pool.submit(abs, -1)), loop.run_in_executor(pool, abs, -2)
        )

    assert asyncio.run(main()) == [1, 2]


def test_a_flood_gets_every_value_and_each_failure_stays_its_own(pool):
    def task(n):
        return 1 // (n % 1000) if n % 500 == 0 else (n, [n]) if n % 2 else n

    for n, future in enumerate([pool.submit(task, n) for n in range(20_000)]):
        if n % 1000 == 0:
            assert type(future.exception()) is ZeroDivisionError
            assert not hasattr(future.exception(), "__notes__")
        else:
            assert future.result() == task(n)


def test_no_task_is_held_up_behind_a_slow_one_of_its_batch(pool, gate):
    before = [pool.submit(abs, n) for n in range(5000)]
    slow = pool.submit(gate.door.wait)
    after = [pool.submit(abs, n) for n in range(5000)]
    assert not futures.wait(before + after, PATIENCE).not_done
    gate.next().release()
    assert slow.result() is None


def test_what_cannot_travel_or_crashes_fails_only_its_own_future(pool):
    class Unloadable:
        def __reduce__(self):
            return int, ("x",)

    bad = [
        (pool.submit(len, threading.Lock()), treadle.SerializationError),
        (pool.submit(len, Unloadable()), treadle.SerializationError),
        (pool.submit(threading.Lock), treadle.SerializationError),
        (pool.submit(Unloadable), treadle.SerializationError),
        (pool.submit(os.abort), treadle.WorkerCrashed),
        (pool.submit(sys.exit, 3), treadle.RemoteError),
    ]
    good = [pool.submit(abs, -n) for n in range(50)]
    assert [type(future.exception()) for future, _ in bad] == [kind for _, kind in bad]
    assert [future.result() for future in good] == list(range(50))


def test_each_task_has_its_own_arguments_and_large_ones_travel(pool):
    same = [0]
    assert list(pool.map(lambda it: it.append(1) or len(it), [same] * 3000)) == [2] * 3000
    large = os.urandom(3 << 20)
    assert list(pool.map(lambda it: (it, len(large)), [large] * 3)) == [(large, len(large))] * 3


def test_a_scripts_class_is_one_class_across_batches(pool):
    @dataclasses.dataclass
    class Point:
        x: int

    is_point = eval("lambda it: isinstance(it, Point) and it", {"Point": Point})
    assert [pool.submit(is_point, Point(n)).result() for n in range(6)] == [*map(Point, range(6))]


def test_a_pending_future_can_be_cancelled_and_never_runs(pool, gate):
    visitors = occupy(pool, gate)
    pending = pool.submit(gate.door.ring)
    assert pending.cancel()
    for visitor in visitors:
        visitor.release()
    assert futures.wait([pending], PATIENCE).done == {pending}
    pool.shutdown()
    assert gate.is_empty()


@pytest.mark.parametrize("cancel", [False, True])
def test_shutdown(pool, gate, cancel):
    visitors = occupy(pool, gate)
    pending = [pool.submit(abs, -n) for n in range(20)]
    pool.shutdown(wait=False, cancel_futures=cancel)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)
    for visitor in visitors:
        visitor.release()
    pool.shutdown()
    assert [(it.done(), it.cancelled()) for it in pending] == [(True, cancel)] * 20


@pytest.mark.parametrize("chunksize", [1, 7])
@pytest.mark.parametrize("buffersize", [None, 2])
def test_map(pool, chunksize, buffersize):
    options = {"chunksize": chunksize, "buffersize": buffersize}
    assert list(pool.map(pow, range(30), itertools.repeat(2), **options)) == [
        n * n for n in range(30)
    ]
    values = pool.map(lambda n: 1 // n, [1] * 7 + [0], **options)
    assert list(itertools.islice(values, 7)) == [1] * 7
    with pytest.raises(ZeroDivisionError):
        next(values)


def test_map_times_out_from_its_call_and_checks_its_arguments(pool, gate):
    values = pool.map(gate.door.wait, [1], timeout=0.05)
    visitor = gate.next()
    with pytest.raises(TimeoutError):
        next(values)
    visitor.release()
    for bad in ({"chunksize": 0}, {"buffersize": 0}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            pool.map(abs, [], **bad)


def test_an_endless_map_reads_ahead_only_so_far_and_closing_cancels_the_rest(pool, gate):
    numbers, door = itertools.count(), gate.door
    values = pool.map(lambda n: n if n < 5 else door.wait(n), numbers, buffersize=100)
    assert list(itertools.islice(values, 5)) == [0, 1, 2, 3, 4]
    visitors = [gate.next(), gate.next()]
    values.close()
    assert next(numbers) == 105
    pool.shutdown(wait=False)
    while not gate.is_empty() or pool._sender._thread.is_alive():
        visitors[-1].release(), visitors[-2].release()
        if not gate.is_empty():
            visitors.append(gate.next())
    assert len(visitors) < 30


INITIALIZED = """
import sys, threading, time, treadle
STATE, calls = None, 0
def prepare(tag):
    global STATE, calls
    STATE, calls = (tag, threading.get_native_id()), calls + 1
def helper():
    return STATE
def look(_):
    time.sleep(0.002)
    return helper() == ("tag", threading.get_native_id()), calls, STATE[1]
with treadle.Executor(2, initializer=prepare, initargs=["tag"], runtime=len(sys.argv) > 1) as pool:
    seen = {*pool.map(look, range(100)), *pool.map(lambda n: look(n), range(100), chunksize=9)}
print(sorted(it[:2] for it in seen), STATE)
"""


@pytest.mark.parametrize("runtime", [[], ["processes"]], ids=["threads", "processes"])
def test_the_initializer_runs_once_on_each_worker_and_its_globals_are_seen_there(folder, runtime):
    write_files(folder, {"script.py": INITIALIZED})
    done = run(older_python("3.10"), "script.py", *runtime, cwd=folder)
    assert done.stdout == "[(True, 1), (True, 1)] None\n", done.stderr


def test_an_initializer_that_fails_breaks_the_executor(client):
    with client.executor(initializer=lambda: 1 / 0) as pool:
        with pytest.raises(BrokenProcessPool, match="ZeroDivisionError"):
            pool.submit(int).result()
        with pytest.raises(BrokenProcessPool):
            pool.submit(int)


def test_a_script_that_never_shuts_down_finishes_its_tasks_and_shows_what_they_print(folder):
    write_files(
        folder, {"helper.py": "import time\ndef say(n): time.sleep(0.01); print('task', n)"}
    )
    source = "import treadle, helper; pool = treadle.Executor(1); pool.map(helper.say, range(9))"
    done = run(sys.executable, "-c", source, cwd=folder)
    assert (sorted(done.stdout.splitlines()), done.stderr) == ([f"task {n}" for n in range(9)], "")


def test_terminating_the_workers_ends_running_tasks(client, gate):
    pool = client.executor()
    running = pool.submit(lambda door: (door.ring(), spin()), gate.door)
    gate.next()
    pool.terminate_workers()
    assert isinstance(running.exception(PATIENCE), BrokenProcessPool)
    with pytest.raises(BrokenProcessPool, match="terminated"):
        pool.submit(int)
    assert workers_are_free(client, gate)


def test_its_own_daemon_ends_with_it():
    with treadle.Executor(1) as pool:
        daemon = psutil.Process(pool.submit(os.getpid).result()).ppid()
    assert ends(daemon, within=0)


def test_tasks_are_in_no_listing_or_queue_but_on_the_timeline(start):
    with start().connect() as client, client.executor() as pool:
        assert pool.submit(abs, -1).result() == 1
        job = client.options(durable=False).map(abs, [-2])
        assert (job.result(), job.status().state) == ([2], "succeeded")
        assert (client.jobs(), list(client.results(timeout=0))) == ([], [])
        assert "abs" in {span.job_name for span in client.activity()}


@pytest.mark.parametrize(
    "submit", ["client.executor().submit", "client.options(durable=False).submit"]
)
def test_they_end_with_their_client(start, submit):
    daemon = start("--workers=1")
    source = f"""
import sys, time, treadle
client = treadle.connect(sys.argv[1])
{submit}(time.sleep, 3600)
while not any(span.cause == "sleep" for span in client.activity()): pass
print("running")
time.sleep(3600)
"""
    with python(source, daemon.address) as owner, daemon.connect() as client:
        assert owner.stdout.readline() == "running\n"
        waiting = client.submit(abs, -1)
        owner.kill()
        assert waiting.result() == 1


def test_a_restart_fails_the_running_tasks_runs_none_again_and_the_executor_goes_on(start, gate):
    daemon = start()
    with daemon.connect() as client, client.executor() as pool:
        lost = pool.submit(gate.door.wait)
        gate.next()
        daemon.kill()
        assert type(lost.exception()) is treadle.Unavailable
        daemon.start()
        assert pool.submit(abs, -1).result() == 1
        assert gate.is_empty()
    daemon.stop()
    with closing(sqlite3.connect(daemon.folder / "treadle.db")) as db:
        # The later one's value may have come, and its session ended, before it was final.
        assert db.execute("SELECT state, owner FROM jobs").fetchone() == (5, 0)


def test_a_views_timeout_and_retries_apply_to_each_task(client):
    with client.options(timeout=1, retries=1, retry_on=KeyError).executor() as pool:
        late = pool.submit(spin)
        flaky = pool.submit(lambda: {2: "second"}[treadle.current().attempt])
        quick = [pool.submit(time.sleep, 0.05) for _ in range(25)]
        assert (type(late.exception()), flaky.result()) == (treadle.JobTimedOut, "second")
        assert not any(future.exception() for future in quick)


def test_globals_are_as_they_were_at_the_first_submit(pool):
    names = {"value": 1}
    function = types.FunctionType((lambda: value).__code__, names)  # noqa: F821
    future = pool.submit(function)
    names["value"] = 2
    assert future.result() == 1


@pytest.mark.parametrize("bad", [None, "abs"])
def test_what_is_not_callable_fails_alone(pool, bad):
    submitted = [pool.submit(abs if n % 3 else bad, n) for n in range(300)]
    assert [type(it.exception()) is TypeError or it.result() for it in submitted] == [
        n if n % 3 else True for n in range(300)
    ]


def test_a_callback_may_shut_it_down(pool, gate):
    first = pool.submit(gate.door.wait)
    first.add_done_callback(lambda _: pool.shutdown())
    visitor = gate.next()
    second = pool.submit(gate.door.wait)
    later = gate.next()
    visitor.release()
    first.result()
    later.release()
    assert second.result(PATIENCE) is None


def test_other_executors_do_not_displace_an_initializers_work(start, gate):
    with start("--workers=1").connect() as client, client.executor(gate.door.ring) as lasting:
        lasting.submit(int).result()
        gate.next()
        for _ in range(70):
            with client.executor() as passing:
                passing.submit(int).result()
        lasting.submit(int).result()
        assert gate.is_empty()


def test_an_initializer_that_exits_breaks_the_executor(client):
    with client.executor(sys.exit) as pool, pytest.raises(BrokenProcessPool, match="SystemExit"):
        pool.submit(int).result()
