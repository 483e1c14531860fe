"""Coroutine functions as jobs, on the standard asyncio. PYTEST_DONT_REWRITE"""

import asyncio
import concurrent.futures
import contextlib
import functools
import http.server
import os
import signal
import sys
import threading
import time
import traceback

import pytest

import treadle
from tests.harness import NEVER_KILLS, PATIENCE, ROOT, spin, workers_are_free
from tests.harness.job_side import raises

JOBS_PYTHON = f"--python={ROOT}/.envs/jobs/bin/python"


async def double(number):
    await asyncio.sleep(0.001)
    return 2 * number


async def fail(number):
    await asyncio.sleep(0)
    raise KeyError(number)


async def until_cancelled(door, cleaning=0.15, *_):
    try:
        door.ring("started")
        await asyncio.Future()
    except asyncio.CancelledError:
        await asyncio.sleep(cleaning)  # Past the time at which other code would be interrupted.
        door.ring("cleaned up")
        raise


def test_every_way_to_call_awaits_the_coroutine(client):
    quick = client.options(durable=False)
    for caller in client, quick:
        assert caller.submit(double, 2).result() == 4
        assert caller.submit(lambda: double(3)).result() == 6
        assert [job.result() for job in caller.submit_many(double, [1, 2])] == [2, 4]
        assert caller.map(double, range(500)).result() == list(range(0, 1000, 2))
    with client.executor() as executor:
        assert list(executor.map(double, range(20))) == list(range(0, 40, 2))
        assert isinstance(executor.submit(fail, 1).exception(), KeyError)


def test_an_exception_has_the_coroutines_frames_alone(client):
    with pytest.raises(KeyError) as caught:
        client.submit(fail, 1).result()
    names = [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)]
    assert names[-1] == "fail"
    assert not {"_steps", "see_through", "run_until_complete"} & set(names)


@pytest.mark.threads_only
def test_it_has_the_standard_loop_to_itself(client):
    async def look():
        loop = asyncio.get_running_loop()
        child = await asyncio.create_subprocess_exec("echo", "hi", stdout=asyncio.subprocess.PIPE)
        print((await child.communicate())[0].decode(), end="")
        with raises(RuntimeError, "cannot handle signals"):
            loop.add_signal_handler(signal.SIGUSR1, print)
        in_thread = await asyncio.to_thread(lambda: treadle.current().id)
        return isinstance(loop, asyncio.SelectorEventLoop), len(asyncio.all_tasks()), in_thread

    job = client.submit(look)
    assert job.result() == (True, 1, job.id)
    assert job.logs() == "hi\n"


def test_what_it_leaves_behind_is_cancelled_and_closed(client):
    async def leave():
        async def task():
            try:
                await asyncio.Future()
            finally:
                print("task")

        async def generator():
            try:
                yield
            finally:
                await asyncio.sleep(0)
                print("generator")

        leave.kept = asyncio.create_task(task()), (opened := generator())
        await anext(opened)
        await asyncio.sleep(0)

    job = client.submit(leave)
    job.result()
    assert job.logs() == "task\ngenerator\n"


@pytest.mark.unsanitized
@pytest.mark.threads_only
def test_ten_thousand_wait_at_once_on_two_workers(start):
    async def meet(count):
        waiting = vars(sys).setdefault("waiting", [])
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        waiting.append((loop, event))
        if len(waiting) >= count:
            for other, theirs in waiting[:]:
                other.is_closed() or other.call_soon_threadsafe(theirs.set)
        await asyncio.wait_for(event.wait(), 10 * PATIENCE)
        return len(os.listdir("/proc/self/task")) if waiting[-1][1] is event else 0

    with start("--workers=2").connect() as client:
        jobs = client.submit_many(meet, [10_000] * 10_000)
        assert 0 < max(job.result(timeout=3 * PATIENCE) for job in jobs) < 30


def test_waiting_holds_no_worker(client, gate):
    jobs = [client.submit(until_cancelled, gate.door) for _ in range(5)]
    assert [gate.next().note for _ in jobs] == ["started"] * 5
    assert workers_are_free(client, gate)
    for job in jobs:
        job.cancel()
    assert [gate.next().note for _ in jobs] == ["cleaned up"] * 5


@pytest.mark.parametrize(("limit", "expected"), [(None, 100), (1, 1), (7, 7), (1000, 1000)])
@pytest.mark.threads_only
def test_a_map_has_as_many_under_way_as_its_concurrency(client, limit, expected):
    async def item(number):
        state = vars(sys).setdefault(treadle.current().id, {"inside": set(), "full": []})
        state["inside"].add(number)
        most = len(state["inside"])
        if most >= expected:
            state["full"].append(True)
        while not state["full"]:
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.001)
        state["inside"].remove(number)
        return treadle.current().index, most

    count = 2 * expected + 5
    job = client.options(concurrency=limit).map(item, range(count))
    indexes, crowds = zip(*job.result(timeout=PATIENCE), strict=True)
    assert (indexes, max(crowds)) == (tuple(range(count)), expected)


def test_concurrency_limits_a_plain_function_too(client):
    def item(number):
        inside = vars(sys).setdefault(treadle.current().id, set())
        inside.add(number)
        sum(range(100_000))
        crowd = len(inside)
        inside.remove(number)
        return crowd

    assert set(client.options(concurrency=1).map(item, range(100)).result()) == {1}


@pytest.mark.parametrize("limit", [0, -1, 100_001, 1.5, "2", True])
def test_a_bad_concurrency_is_refused(client, limit):
    with pytest.raises(ValueError, match=r"concurrency.*from 1 to 100,000"):
        client.options(concurrency=limit)


def test_items_fail_retry_and_time_out_alone(client):
    async def item(kind):
        await asyncio.sleep(0)
        if kind == "bad" or (kind == "flaky" and treadle.current().attempt == 1):
            raise KeyError(kind)
        try:
            await asyncio.sleep(PATIENCE if kind == "slow" else 0)
        except asyncio.CancelledError:
            print("cancelled")
            raise
        return kind

    options = client.options(on_error="return", retries=1, item_timeout=1)
    job = options.map(item, ["good", "bad", "flaky", "slow"])
    good, bad, flaky, slow = job.result(timeout=PATIENCE)
    assert (good, type(bad), flaky, type(slow)) == ("good", KeyError, "flaky", treadle.JobTimedOut)
    assert job.logs() == "cancelled\n" * 2


def test_a_seed_gives_the_same_numbers_as_for_a_plain_function(client):
    async def draw(_):
        await asyncio.sleep(0.001)
        return treadle.current().random.random()

    seeded = client.options(seed=1)
    plain = seeded.map(lambda _: treadle.current().random.random(), range(300))
    assert seeded.map(draw, range(300)).result() == plain.result()


@pytest.mark.parametrize("kind", ["call", "map", "lane", "runtime"])
@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_being_stopped_arrives_as_cancelled_error(start, gate, kind, how):
    # A runtime's process is interrupted as any other code is.
    function = functools.partial(until_cancelled, gate.door, 0 if kind == "runtime" else 0.15)
    daemon = start(*[f"--runtime=plain={sys.executable}"] * (kind == "runtime"))
    with daemon.connect() as client:
        # So that the timeout is not spent on imports.
        client.submit(asyncio.sleep, 0, function).result()
        options = client.options(
            timeout=1 if how == "timeout" else None,
            durable=kind != "lane",
            runtime="plain" if kind == "runtime" else None,
        )
        job = options.map(function, [1]) if kind == "map" else options.submit(lambda: function(1))
        first = gate.next()
        if how == "cancel":
            job.cancel()
        assert gate.next().note == "cleaned up"
        with pytest.raises(treadle.JobCancelled if how == "cancel" else treadle.JobTimedOut):
            job.result(timeout=PATIENCE)
        # A lane's worker waits for the coroutine, and is interrupted there.
        assert kind in ("runtime", "lane") or client.submit(os.getpid).result() == first.pid


@pytest.mark.parametrize("resists", ["by computing", "by refusing"])
def test_one_that_will_not_stop_is_stopped_and_only_an_interrupt_costs_its_engine(
    start, gate, resists
):
    async def stubborn(door):
        door.ring()
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                spin() if resists == "by computing" else await asyncio.Future()

    with start("--stop-grace=2").connect() as client:
        job = client.submit(stubborn, gate.door)
        pid = gate.next().pid
        job.cancel()
        with pytest.raises(treadle.JobCancelled):
            job.result(timeout=PATIENCE)
        assert (client.submit(os.getpid).result() == pid) == (resists == "by refusing")


def test_a_crash_is_blamed_on_its_item(start):
    async def item(number):
        await asyncio.sleep(0.01)
        return os._exit(1) if number == 30 else number

    with start().connect() as client:
        job = client.options(on_error="skip").map(item, range(60))
        assert job.result(timeout=PATIENCE) == [n for n in range(60) if n != 30]
        assert [error.index for error in job.errors()] == [30]


def test_a_runtime_awaits_it_too(start):
    with start(f"--runtime=plain={sys.executable}").connect() as client:
        plain = client.options(runtime="plain")
        assert plain.map(double, range(5)).result() == [0, 2, 4, 6, 8]
        with pytest.raises(KeyError):
            plain.submit(fail, 1).result()


@pytest.fixture
def site():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


@pytest.mark.unsanitized
@pytest.mark.threads_only
def test_aiohttp_and_httpx_work_unchanged(start, site):
    async def with_aiohttp(page):
        import aiohttp

        async with aiohttp.ClientSession() as session, session.get(site + page) as response:
            return await response.text()

    async def with_httpx(pages):
        import httpx

        async with httpx.AsyncClient(trust_env=False) as session:
            await session.get(site)
            responses = await asyncio.gather(*(session.get(site + page) for page in pages))
        return [response.text for response in responses]

    pages = [f"/{number}" for number in range(4)]
    with start(JOBS_PYTHON).connect() as client:
        jobs = client.map(with_aiohttp, pages), client.submit(with_httpx, pages)
        assert [(job.result(timeout=PATIENCE), job.logs()) for job in jobs] == [(pages, "")] * 2
        in_parallel = client.submit(lambda: treadle.asyncio.run(with_httpx(pages[:1])))
        with pytest.raises(AttributeError, match="does not support anyio, or httpx"):
            in_parallel.result(timeout=PATIENCE)


@pytest.mark.parametrize("tasks", ["gathered", "loose"])
@pytest.mark.threads_only
def test_many_tasks_that_compute_are_stopped_without_ending_the_engine(start, gate, tasks):
    async def compute(door):
        door.ring()
        spin()

    async def main(door):
        started = [asyncio.create_task(compute(door)) for _ in range(3)]
        await (asyncio.gather(*started) if tasks == "gathered" else asyncio.Future())

    with start(NEVER_KILLS).connect() as client:
        job = client.submit(main, gate.door)
        gate.next()
        assert job.cancel()


@pytest.mark.threads_only
def test_cleaning_up_may_await_without_ever_waiting(start, gate):
    async def main(door):
        try:
            door.ring()
            await asyncio.Future()
        finally:
            until = time.monotonic() + 0.4
            while time.monotonic() < until:
                await asyncio.sleep(0)
            print("clean")

    with start("--stop-grace=20").connect() as client:
        job = client.submit(main, gate.door)
        gate.next()
        assert job.cancel()
        assert job.logs() == "clean\n"


def test_it_recurses_as_deep_as_a_plain_function(client):
    def descend(depth):
        return depth and sorted([depth - 1], key=descend)[0] + 1

    async def main():
        return descend(300)

    assert client.submit(main).result() == client.submit(descend, 300).result() == 300


def test_a_mapper_cannot_be_async(client):
    with pytest.raises(TypeError, match="cannot be async"):
        client.map_reduce([1], double).result()


@pytest.mark.threads_only
def test_the_loop_copes_with_threads_that_schedule_callbacks_meanwhile(client):
    class Immediate(concurrent.futures.Executor):
        def submit(self, function):
            future = concurrent.futures.Future()
            future.set_result(function())
            return future

    async def main():
        loop, calls = asyncio.get_running_loop(), []

        def schedule():
            for _ in range(100_000):
                loop.call_soon_threadsafe(int)

        (thread := threading.Thread(target=schedule)).start()
        while thread.is_alive() or not calls:
            calls.append(loop.run_in_executor(Immediate(), int))
            loop.has_pending_work()
        return {await call for call in calls}

    assert client.submit(main).result() == {0}
