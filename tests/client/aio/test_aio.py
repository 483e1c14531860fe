"""The client for asyncio."""

import asyncio
import concurrent.futures
import functools
import itertools
import operator
import sys
import threading

import psutil
import pytest

import treadle
from tests.harness import IS_LOCAL, PATIENCE, ends, run, spin
from treadle import aio


def on_a_loop(test):
    """Also fails the test for whatever asyncio would only have logged."""

    async def watched(**fixtures):
        asyncio.get_running_loop().set_exception_handler(lambda _, it: complaints.append(it))
        await test(**fixtures)

    @functools.wraps(test)
    def wrapper(**fixtures):
        complaints.clear()
        asyncio.run(watched(**fixtures))
        # On a busy machine, gRPC may still be reporting on the loop of the test before.
        assert not [it for it in complaints if str(it.get("exception")) != "Event loop is closed"]

    complaints = []
    return wrapper


@pytest.fixture
def address(client):
    return client.address


def throw(error):
    raise error


async def listed(items):
    return [item async for item in items]


@on_a_loop
async def test_calls_maps_and_map_reduces_are_awaited_and_iterated(address):
    async with aio.connect(address) as client:
        job = await client.submit(int, "ff", base=16)
        assert await job == await job.result(timeout=0) == 255
        assert await client.job(job.id) == job
        assert await asyncio.gather(*await client.submit_many(abs, [-1, -2])) == [1, 2]
        assert await (await client.submit(bytes, 5 << 20)) == bytes(5 << 20)
        assert await (await client.submit(sum, await client.put([1, 2]))) == 3

        squares = await client.map(lambda x: x * x, range(5000))
        assert await listed(squares) == [x * x for x in range(5000)]
        assert await squares.result(progress=True) == await listed(squares)
        assert await listed(squares.finished()) == list(enumerate(await squares))
        assert {span.job_id for span in await client.activity(job=squares)} == {squares.id}

        counts = await client.map_reduce(list("abca"), lambda it: [(it, 1)], combine=operator.add)
        assert dict(await listed(counts)) == await counts == {"a": 2, "b": 1, "c": 1}
        with pytest.raises(TypeError, match="use its result"):
            await listed(job)


@on_a_loop
async def test_a_job_is_paused_listed_cancelled_and_retried(address, queue):
    async with aio.connect(address) as client:
        await client.pause(queue)
        job = await client.options(queue=queue).submit(print, "héllo")
        assert await client.jobs(queue=queue, state="queued") == [job]
        assert await job.cancel()
        assert [it.state for it in await listed(client.statuses(queue=queue))] == ["cancelled"]
        with pytest.raises(treadle.JobCancelled):
            await job
        await client.resume(queue)
        await job.retry()
        assert "".join(await listed(job.stream_logs())) == await job.logs() == "héllo\n"
        assert (await job.status()).state == "succeeded"
        assert not await job.cancel()


@on_a_loop
async def test_failures_are_treadles_or_the_jobs_own(address):
    async with aio.connect(address) as client:
        job = await client.options(on_error="skip").map(lambda x: 1 / x, [1, 0, 4])
        assert await job == [1, 0.25]
        assert [(it.index, it.item) async for it in job.errors()] == [(1, 0)]
        with pytest.raises(ZeroDivisionError):
            await listed(await client.map(lambda x: 1 / x, [1, 0]))
        with pytest.raises(treadle.JobNotFound):
            await client.job("0" * len(job.id))
        with pytest.raises(treadle.TreadleError, match="lease"):
            await listed(client.results(lease=-1))
        with pytest.raises(treadle.SerializationError) as caught:
            await client.submit_many(abs, [*range(1000), threading.Lock()])
        assert await caught.value.submitted[7] == 7


@on_a_loop
async def test_a_jobs_exception_is_not_taken_for_the_waits(address):
    async with aio.connect(address) as client:
        for kind in (TimeoutError, concurrent.futures.CancelledError, StopAsyncIteration):
            with pytest.raises(kind, match="mine"):
                await (await client.submit(throw, kind("mine"))).result(timeout=PATIENCE)
        with pytest.raises(RuntimeError, match="StopIteration"):
            await (await client.submit(throw, StopIteration()))
        with pytest.raises(RuntimeError, match="StopAsyncIteration"):
            await listed(await client.map(throw, [StopAsyncIteration()]))


@on_a_loop
async def test_a_wait_that_ends_early_closes_its_stream_and_leaves_the_job(address, gate):
    async with aio.connect(address) as client:
        job = await client.submit(gate.door.wait)
        waiter = asyncio.ensure_future(job)
        visitor = await asyncio.to_thread(gate.next)
        with pytest.raises(TimeoutError, match="has not finished"):
            await job.result(timeout=0.05)
        (call,) = client._waiter.transport._calls
        waiter.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiter
        assert not client._waiter.transport._calls if IS_LOCAL else call.cancelled()
        assert (await job.status()).state == "running"
        visitor.release()
        assert await job is None


@on_a_loop
async def test_two_thousand_waits_need_only_a_few_threads(start, queue):
    daemon = start()
    async with aio.connect(daemon.address) as client:
        before = threading.active_count()
        await client.pause(queue)
        jobs = await client.options(queue=queue).submit_many(abs, range(2000))
        values = asyncio.gather(*jobs)
        # Its stream comes after all of theirs.
        assert await (await client.submit(abs, -1)) == 1
        assert len(client._waiter.transport._calls) >= 2000  # It may also be probing the daemon.
        assert psutil.Process(daemon.process.pid).num_threads() < 100
        await client.resume(queue)
        assert await values == list(range(2000))
        assert threading.active_count() - before <= 8


@on_a_loop
async def test_a_wait_hears_nothing_more_until_its_job_changes(address, queue):
    async with aio.connect(address) as client:
        await client.pause(queue)
        job = await client.options(queue=queue).submit(abs, -1)
        heard = []

        async def listen():
            async for response in job._handle._read(client._waiter, None):
                heard.append(response.job.state)

        listening = asyncio.create_task(listen())
        for _ in range(20):
            assert await (await client.submit(abs, -2)) == 2
        assert len(heard) == 1
        await client.resume(queue)
        await listening


@on_a_loop
async def test_the_loop_runs_while_items_are_being_pickled(address):
    loop = asyncio.get_running_loop()

    def items():
        yield asyncio.run_coroutine_threadsafe(asyncio.sleep(0, -3), loop).result(PATIENCE)

    async with aio.connect(address) as client:
        assert await (await client.map(abs, items())) == [3]


@on_a_loop
async def test_results_are_delivered_until_acknowledged(address, queue):
    async with aio.connect(address) as client:
        await (await client.options(queue=queue).submit(abs, -1))
        deliveries = []
        async for job in client.results(queue, timeout=0.3, lease=PATIENCE):
            deliveries.append((await job.status()).deliveries)
            await (job.ack() if len(deliveries) == 2 else job.nack())
        assert deliveries == [1, 2]


@pytest.mark.parametrize("busy", [False, True], ids=["waiting for the next", "busy with it"])
@on_a_loop
async def test_a_cancelled_consumer_gives_its_job_back(address, queue, busy):
    taken = asyncio.Event()

    async def consume():
        async for _ in client.results(queue):
            taken.set()
            if busy:
                await asyncio.Event().wait()

    async with aio.connect(address) as client:
        job = await client.options(queue=queue).submit(abs, -1)
        consumer = asyncio.create_task(consume())
        await taken.wait()
        consumer.cancel()
        assert await anext(client.results(queue, timeout=PATIENCE)) == job
        assert consumer.cancelled()


@pytest.mark.parametrize("method", ["submit", "map", "submit_many"])
@on_a_loop
async def test_a_cancelled_submission_leaves_no_job_to_run(start, monkeypatch, method):
    daemon, stored, resume = start(), threading.Event(), threading.Event()
    async with aio.connect(daemon.address) as client:
        await client.pause()
        transport = client._sync._connection.transport
        send = transport.call

        def answer_late(name, request, **options):
            response = send(name, request, **options)
            if name == "SubmitJobs":
                stored.set()
                resume.wait(PATIENCE)
            return response

        monkeypatch.setattr(transport, "call", answer_late)
        items = itertools.count() if method == "submit_many" else [1]
        submission = asyncio.create_task(getattr(client, method)(str, items))
        await asyncio.to_thread(stored.wait, PATIENCE)
        submission.cancel()
        await asyncio.wait([submission])
        assert submission.cancelled()
        resume.set()
    with daemon.connect() as client:
        assert {status.state for status in client.statuses()} == {"cancelled"}


@on_a_loop
async def test_waits_ride_out_a_restart(start, gate, queue):
    daemon, door = start(), gate.door
    async with aio.connect(daemon.address) as client:
        job = await client.options(queue=queue).map(lambda x: door.wait() or x, [7])
        waits = asyncio.gather(job, listed(job), anext(client.results(queue)))
        await asyncio.to_thread(gate.next)
        await job.status()
        await asyncio.to_thread(daemon.kill)
        with pytest.raises(TimeoutError, match="has not finished"):
            await job.result(timeout=0.05)
        late = asyncio.create_task(client.submit(abs, -1))
        await asyncio.to_thread(daemon.start)
        (await asyncio.to_thread(gate.next)).release()
        assert await waits == [[7], [7], job]
        assert await (await late) == 1


@on_a_loop
async def test_a_long_outage_fails_all_who_wait_together(start):
    daemon = start()
    async with aio.connect(daemon.address, timeout=0.3) as client:
        job = await client.submit(spin)
        daemon.kill()
        waits = [job, listed(client.results()), *(client.submit(abs, 1) for _ in range(2000))]
        errors = await asyncio.wait_for(asyncio.gather(*waits, return_exceptions=True), PATIENCE)
        assert {type(error) for error in errors} == {treadle.Unavailable}
    with pytest.raises(treadle.Unavailable):
        await aio.connect(daemon.address, timeout=0.1)


@on_a_loop
async def test_closing_fails_the_waits_and_stops_a_private_daemon():
    client = await asyncio.create_task(aio.local(workers=1))
    engine = await (await client.submit(lambda: __import__("os").getpid()))
    job = await client.submit(spin)
    waits = asyncio.gather(job, listed(client.results("none")), return_exceptions=True)
    await client.options(priority=1).close()
    await job.status()
    await client.close()
    assert [str(error) for error in await waits] == ["the client is closed"] * 2
    with pytest.raises(treadle.TreadleError, match="closed"):
        await client.submit(abs, 1)
    assert ends(engine)


@on_a_loop
async def test_a_daemon_whose_opening_is_cancelled_is_stopped():
    entered, resume = threading.Event(), threading.Event()

    def slow_names():
        entered.set()
        resume.wait(PATIENCE)
        yield from ()

    before = set(psutil.Process().children())
    opening = asyncio.create_task(aio.local(workers=1, exclude=slow_names()))
    await asyncio.to_thread(entered.wait, PATIENCE)
    (daemon,) = set(psutil.Process().children()) - before
    opening.cancel()
    await asyncio.wait([opening])
    resume.set()
    assert ends(daemon.pid)


@on_a_loop
async def test_a_client_refuses_another_loop(address):
    async with aio.connect(address) as client:
        with pytest.raises(treadle.TreadleError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, client.jobs())


@on_a_loop
async def test_it_waits_over_tls_with_a_token(start, folder, certificate):
    (folder / "token").write_text(token := "a-token-that-is-long-enough")
    cert, key = certificate
    daemon = start(
        "--listen=127.0.0.1:0",
        f"--token-file={folder / 'token'}",
        f"--tls-cert={cert}",
        f"--tls-key={key}",
    )
    async with aio.connect(daemon.tcp_address, token=token, ca_file=cert) as client:
        assert await (await client.submit(abs, -1)) == 1
    with pytest.raises(treadle.Unauthenticated):
        await aio.connect(daemon.tcp_address, token="wrong", ca_file=cert)


def test_it_works_on_each_python(script, each_python):
    source = """
        import asyncio
        async def main(address):
            async with treadle.aio.connect(address) as client:
                job = await client.map(lambda x: x + 1, [1, 2])
                print([value async for value in job])
                try:
                    await (await client.submit(exec, "raise TimeoutError('mine')", {}))
                except TimeoutError as error:
                    print(error)
        asyncio.run(main(client.address))
    """
    assert script(source, python=each_python) == "[2, 3]\nmine\n"


def test_importing_it_does_not_import_grpc():
    source = "import sys, treadle; treadle.aio.connect; print('grpc' in sys.modules)"
    assert run(sys.executable, "-c", source).stdout == "False\n"
