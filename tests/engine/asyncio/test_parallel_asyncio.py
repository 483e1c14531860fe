"""What treadle.asyncio does that the standard asyncio does not. PYTEST_DONT_REWRITE"""

import asyncio as standard
import contextlib
import os
import socket
import sys
import threading
import time

import pytest

import treadle
from tests.harness import NEVER_KILLS, PATIENCE, spin
from tests.harness.activity import seconds_by
from tests.harness.job_side import in_job, raises
from treadle import asyncio
from treadle.asyncio import Queue, gather
from treadle.routines import Chan, go, recv_case, select_async


async def compute_until_all_have_begun(begun, count):
    """Gives the threads on which they did."""
    await asyncio.sleep(0)
    begun.append(threading.get_native_id())
    while len(begun) < count:
        pass
    return set(begun)


def test_tasks_compute_on_all_workers_and_show_on_the_timeline(start):
    async def main():
        begun = []

        async def work():
            await compute_until_all_have_begun(begun, 2)
            end = time.monotonic() + 0.3
            while time.monotonic() < end:
                pass

        await gather(work(), work())
        return len(set(begun))

    with start("--workers=2").connect() as client:
        job = client.submit(main)
        assert job.result(timeout=PATIENCE) == 2
        by_worker = seconds_by("worker", client.activity(job=job))
        assert sum(seconds > 0.25 for seconds in by_worker.values()) == 2


@in_job
async def test_a_task_is_never_stepped_twice_at_once():
    inside, steps = [0] * 6, []

    async def run(number):
        for _ in range(300):
            inside[number] += 1
            steps.append(sum(range(200)) and inside[number])
            inside[number] -= 1
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.00001)

    tasks = [asyncio.create_task(run(number)) for number in range(6)]

    def pester():
        while not all(task.done() for task in tasks):
            for task in tasks:
                len(steps) > 100 and task.cancel()

    await asyncio.to_thread(pester)
    assert set(steps) == {1}


@pytest.mark.parametrize("call", ["sleep", "lock", "read"])
@in_job
async def test_a_blocking_call_holds_up_no_other_task(call):
    source, sink = os.pipe()
    lock, began, over = threading.Lock(), asyncio.Event(), []
    lock.acquire()

    async def block():
        began.set()
        while call == "sleep" and not over:
            time.sleep(0.05)
        return lock.acquire() if call == "lock" else os.read(source, 1)

    task = asyncio.create_task(block())
    await began.wait()
    for _ in range(20):
        await asyncio.sleep(0.001)
    assert not task.done()
    over.append(os.write(sink, b"x"))
    lock.release()
    assert await task
    os.close(source), os.close(sink)


@in_job
async def test_to_thread_has_as_many_threads_as_it_needs():
    meeting = threading.Barrier(100)
    assert len(set(await gather(*(asyncio.to_thread(meeting.wait) for _ in range(100))))) == 100


@in_job
async def test_other_threads_may_use_its_objects():
    queue, future = Queue(), asyncio.Future()

    def feed():
        for number in range(500):
            queue.put_nowait(number)
        future.set_result("fed")

    threading.Thread(target=feed).start()
    assert ([await queue.get() for _ in range(500)], await future) == (list(range(500)), "fed")


@in_job
async def test_setting_a_future_that_was_just_pending_is_no_error():
    future, other = asyncio.Future(), asyncio.Future()
    await asyncio.sleep(0)
    assert not future.done()
    assert not other.done()
    rival = threading.Thread(target=future.cancel)
    rival.start()
    while not rival._os_thread_handle.is_done():
        pass
    future.set_result(1)
    with raises(asyncio.InvalidStateError):
        future.set_result(2)


@in_job
async def test_tasks_await_channels_and_lose_nothing():
    numbers, taken = Chan(), []

    async def take():
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.0002):
                    taken.append((await select_async(recv_case(numbers)))[1])

    def feed():
        with numbers:
            for number in range(1000):
                numbers.send(number)
        return "fed"

    takers = gather(*(take() for _ in range(4)), return_exceptions=True)
    assert await go(feed) == "fed"
    assert {type(error) for error in await takers} == {treadle.ChanClosed}
    assert sorted(taken) == list(range(1000))


@in_job
def test_run_ends_as_the_standard_one_does():
    log = []

    async def linger(started):
        try:
            started.set()
            await asyncio.Future()
        finally:
            log.append(await asyncio.sleep(0.001, "task"))

    async def generate():
        try:
            yield
        finally:
            log.append("generator")

    async def main():
        started = asyncio.Event()
        loop, kept = asyncio.get_running_loop(), generate()
        log.append(asyncio.create_task(linger(started)) and await anext(kept))
        loop.run_in_executor(None, lambda: time.sleep(0.1) or log.append("thread"))
        with raises(RuntimeError, "running event loop"):
            asyncio.run(None)
        await started.wait()
        return loop, kept

    loop, _ = asyncio.run(main())
    assert (set(log), loop.is_closed()) == ({None, "task", "generator", "thread"}, True)
    with raises(RuntimeError, "closed"):
        loop.call_soon(print)
    with raises(TypeError, "a coroutine was expected"):
        asyncio.run(main)
    with raises(RuntimeError, "no running event loop"):
        asyncio.Future()


@in_job
def test_an_exit_in_any_task_ends_the_run():
    async def leave():
        sys.exit(3)

    async def main():
        with contextlib.suppress(SystemExit):
            await gather(asyncio.Future(), asyncio.shield(leave()), return_exceptions=True)

    with raises(SystemExit, "3"):
        asyncio.run(main())


@pytest.mark.parametrize("entry", ["coroutine", "run"])
def test_a_jobs_cancellation_reaches_every_task(start, gate, entry):
    async def child(door, computes):
        try:
            door.ring("started")
            spin() if computes else await asyncio.Future()
        except asyncio.CancelledError:
            await asyncio.sleep(0.15)
            door.ring("cleaned up")
            raise

    async def main(door):
        async with asyncio.TaskGroup() as group:
            for computes in False, False, True:
                group.create_task(child(door, computes))

    with start("--workers=2", NEVER_KILLS).connect() as client:
        function = main if entry == "coroutine" else lambda door: asyncio.run(main(door))
        job = client.submit(function, gate.door)
        assert [gate.next().note for _ in range(3)] == ["started"] * 3
        job.cancel()
        assert [gate.next().note for _ in range(2)] == ["cleaned up"] * 2
        with pytest.raises(treadle.JobCancelled):
            job.result(timeout=PATIENCE)


def test_each_item_of_a_map_may_have_a_parallel_loop(client):
    async def item(number):
        return sum(await gather(*(asyncio.sleep(0.001, number) for _ in range(3))))

    assert client.map(item, range(300)).result(timeout=PATIENCE) == list(range(0, 900, 3))


@in_job
async def test_a_standard_loop_that_is_in_use_is_not_left():
    async with standard.timeout(PATIENCE):
        with raises(RuntimeError, "use it first in the job's coroutine"):
            asyncio.Future()
    assert await asyncio.sleep(0.001, "moved") == "moved"
    assert await standard.gather(standard.sleep(0.001, 1)) == [1]


@in_job
async def test_what_is_not_supported_says_so():
    loop = asyncio.get_running_loop()
    for name in "subprocess_exec", "add_signal_handler", "create_datagram_endpoint", "stop":
        with raises(NotImplementedError, rf"does not support loop.{name}\(\): "):
            getattr(loop, name)()
    for name in "create_subprocess_exec", "new_event_loop", "Runner", "eager_task_factory":
        with raises(AttributeError, f"does not support {name}"):
            getattr(asyncio, name)
    with raises(treadle.TreadleError, "isolated=True"):
        asyncio.compat.install()
    assert set(asyncio._names.PARALLEL) == set(sys.modules["treadle_engine.parallel"].__all__)


def test_on_the_client_it_says_where_it_belongs():
    assert asyncio.CancelledError is standard.CancelledError
    for attempt in asyncio.Lock, asyncio.Queue[int], asyncio.compat.install, lambda: gather():
        with pytest.raises(treadle.TreadleError, match="belongs in a job"):
            attempt()


def test_a_scripts_subclass_arrives_with_the_real_base(script, each_python):
    source = """
        import treadle.asyncio as asyncio

        class Doubling(asyncio.Queue):
            def _put(self, item):
                super()._put(2 * item)

        async def main():
            queue = Doubling()
            await queue.put(21)
            return await asyncio.create_task(queue.get())

        print(client.submit(main).result())
    """
    assert script(source, python=each_python) == "42\n"


def test_what_callbacks_print_and_raise_reaches_the_log(client):
    class Printing(asyncio.Protocol):
        def data_received(self, data):
            print(data.decode())
            self.heard.set()

    async def fail():
        raise KeyError("of a task")

    async def main():
        loop = asyncio.get_running_loop()
        loop.call_soon({}.pop, "of a callback")
        loop.call_soon(lambda: asyncio.create_task(fail()) and None)
        near, far = socket.socketpair()
        Printing.heard = asyncio.Event()
        transport, _ = await loop.create_connection(Printing, sock=near)
        far.send(b"of a protocol")
        await Printing.heard.wait()
        transport.close(), far.close()
        while len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0.001)

    job = client.submit(main)
    job.result()
    assert all(f"of a {it}" in job.logs() for it in ("task", "callback", "protocol")), job.logs()


@in_job
def test_callbacks_that_came_before_the_end_run_to_theirs():
    async def main():
        task = asyncio.create_task(asyncio.sleep(0))
        task.add_done_callback(lambda _: saved.append(time.sleep(0.2)))
        await task

    saved = []
    asyncio.run(main())
    assert saved == [None]


@in_job
async def test_it_may_be_used_after_a_standard_call_in_a_thread():
    await standard.to_thread(int)
    assert await gather(asyncio.sleep(0, 1)) == [1]


def test_a_loop_that_ends_while_it_polls_logs_nothing(start):
    async def main():
        loop, (reader, writer) = asyncio.get_running_loop(), socket.socketpair()
        loop.add_reader(reader, lambda: None)
        held = Chan(1)

        def hold_up_polling():
            with reader, writer, loop._watcher._lock:
                writer.send(b"ready")
                held.send(None)
                time.sleep(0.6)  # Past the interrupt that follows the end of the loop.

        threading.Thread(target=hold_up_polling).start()
        held.recv()
        time.sleep(0.1)

    with start("--workers=2").connect() as client:
        job = client.submit(lambda: asyncio.run(main()))
        job.result(PATIENCE)
        assert job.logs() == ""
