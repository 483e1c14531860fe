"""Which tasks take the lane, and from which clients."""

import asyncio
import os
import sys
import threading
import time

import pytest

import treadle
from tests.harness import needs_lane, run
from treadle import aio

pytestmark = needs_lane


def test_input_past_the_limit_is_refused(start):
    with start("--max-input-size=1M").connect() as client:
        lane = client.options(durable=False)
        assert lane.submit(len, b"x").result() == 1
        with pytest.raises(treadle.LimitExceeded, match="max-input-size"):
            lane.submit(len, bytes(2 << 20))
        client._connection.info.max_input_bytes = 1 << 30  # A client that does not check.
        with pytest.raises(treadle.LimitExceeded, match="max-input-size"):
            lane.options(name="bold").submit(len, bytes(2 << 20)).result()


def test_options_that_need_the_daemon_and_a_missing_extension_take_the_ordinary_way(client, folder):
    for options in ({"retries": 1}, {"seed": 1}, {"isolated": True}):
        job = client.options(durable=False, **options).submit(abs, -1)
        assert (job.result(), type(job)) == (1, treadle.Job)
    with treadle.connect(client.address) as other:
        other._connection.info.lane_folder = bytes(folder)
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


@pytest.mark.threads_only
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
    print(job._handle._stored(), sys._is_gil_enabled(), next(client.results()).result())
try:
    treadle.connect("127.0.0.1:1")
except treadle.TreadleError as error:
    print("only a unix socket" in str(error))
"""
    path = os.path.dirname(os.path.dirname(treadle.__file__))
    done = run(python, "-c", source, env={**os.environ, "PYTHONPATH": path})
    assert (done.stdout, done.stderr) == ("1 2 3 4\nNone False 1\nTrue\n", "")
