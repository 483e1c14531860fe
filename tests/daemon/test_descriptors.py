"""A daemon or an engine that runs out of file descriptors."""

import asyncio
import contextlib
import os
import resource
import socket
import time

import numpy as np
import pytest

import treadle
from tests.harness import PATIENCE, eventually, older_python
from tests.harness.network import TOKEN, on_tcp
from treadle import aio

SHORTAGE = "no file descriptor to spare"


def limited(start, limit):
    return lambda *flags: start(*flags, prefix=["prlimit", f"--nofile={limit}"])


@contextlib.contextmanager
def crowded(daemon):
    """By as many idle connections as it has descriptors."""
    with contextlib.ExitStack() as stack:
        for _ in range(resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)[0]):
            link = stack.enter_context(socket.socket(socket.AF_UNIX))
            link.connect(daemon.address.removeprefix("unix:"))
        link.settimeout(PATIENCE)
        assert SHORTAGE.encode() in link.recv(4096)
        yield


@contextlib.contextmanager
def starved(daemon):
    """It can open nothing, as when something else has used its descriptors up."""
    pid = daemon.process.pid
    in_use = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    lowest_free = min(set(range(len(in_use) + 1)) - in_use)
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def serves(address, **options):
    try:
        with treadle.connect(address, **options) as client:
            return client.submit(abs, -1).result() == 1
    except treadle.LimitExceeded:
        return False


def use_up_descriptors():
    """They stay open after the job."""
    with contextlib.suppress(OSError):
        while True:
            os.dup(2)


def test_new_clients_are_told_and_the_others_go_on(start, folder):
    daemon = on_tcp(limited(start, 256), folder)
    ways = [
        (daemon.address, {"transport": "local"}),
        (daemon.address, {"transport": "grpc"}),
        (daemon.tcp_address, {"token": TOKEN}),
    ]
    data = os.urandom(3 << 20)
    with daemon.connect() as client, crowded(daemon):
        for address, options in ways:
            with pytest.raises(treadle.LimitExceeded, match=f"{SHORTAGE}, of its 256"):
                treadle.connect(address, timeout=PATIENCE, **options)
        assert client.submit(bytes, data).result() == data
        assert client.options(isolated=True).submit(abs, -1).result() == 1
        parent = client.submit(lambda: treadle.current().client.submit(abs, -2).result())
        assert parent.result() == 2
    for address, options in ways:
        eventually(lambda: serves(address, **options))  # noqa: B023
    assert "".join(daemon.log).count(SHORTAGE) == 1


@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_a_stored_job_is_not_reported_as_refused(start, monkeypatch, transport):
    daemon = limited(start, 128)()
    with daemon.connect(transport=transport) as client, contextlib.ExitStack() as shortage:
        call, refusals = client._connection.transport.call, []

        def lose_the_answer_in_a_restart(method, *args, **kwargs):
            try:
                response = call(method, *args, **kwargs)
            except treadle.LimitExceeded as refusal:
                refusals.append(refusal)
                shortage.close()
                raise
            if method == "SubmitJobs" and not refusals:
                daemon.kill()
                shortage.enter_context(crowded(daemon.start()))
                raise treadle.Unavailable("the answer is lost")
            return response

        monkeypatch.setattr(client._connection.transport, "call", lose_the_answer_in_a_restart)
        job = client.submit(abs, -1)
        assert SHORTAGE in str(refusals[0])
        assert (job.result(), client.jobs()) == (1, [job])


def test_an_aio_wait_that_needs_a_connection_is_told(start):
    daemon = limited(start, 128)()

    async def main():
        async with aio.connect(daemon.address, transport="local") as client:
            job = await client.submit(abs, -1)
            with crowded(daemon), pytest.raises(treadle.LimitExceeded, match=SHORTAGE):
                await job.result(timeout=PATIENCE)

    asyncio.run(main())


@pytest.mark.unsanitized  # The sanitizer itself needs descriptors.
def test_with_none_left_no_job_fails_or_runs_twice(start, gate):
    daemon, door = start(), gate.door
    with daemon.connect(transport="local") as client:
        large = client.submit(lambda: door.wait() or bytes(3 << 20))
        visitor = gate.next()
        large.status()
        with starved(daemon):
            with pytest.raises(treadle.LimitExceeded, match=SHORTAGE):
                daemon.connect(transport="local", timeout=PATIENCE)
            visitor.release()
            assert large.result() == bytes(3 << 20)
            # More than there are spare engines.
            alone = [client.options(isolated=True).submit(abs, -i) for i in range(3)]
            daemon.await_log("could not be started")
        assert [job.result() for job in alone] == [0, 1, 2]
        assert large.status().attempts == 1


@pytest.mark.unsanitized  # The sanitizer itself needs descriptors.
def test_an_engine_with_none_left_keeps_results_and_is_replaced(start):
    daemon = limited(start, 256)("--table-memory=1M")
    with daemon.connect() as client:

        def mapper(item):
            if item == 0:
                use_up_descriptors()
            return [(item * 100 + i, 1) for i in range(100)]

        counts = client.map_reduce(range(3000), mapper, combine=lambda a, b: a + b).result()
        assert counts == dict.fromkeys(range(300_000), 1)
        job = client.submit(lambda: use_up_descriptors() or time.sleep(0.2) or bytes(3 << 20))
        assert job.result() == bytes(3 << 20)
        daemon.await_log("nearly all of its file descriptors")


@pytest.mark.parametrize("python", [None, older_python("3.10")], ids=["engine", "3.10"])
@pytest.mark.filterwarnings("ignore:numpy is")
def test_a_job_takes_more_shared_arrays_than_there_are_descriptors(start, python):
    daemon = limited(start, 1024)(*[f"--runtime=other={python}"] * bool(python))
    with daemon.connect() as client:
        arrays = [client.put(np.full(1000, i)) for i in range(1100)]
        view = client.options(runtime="other") if python else client
        job = view.submit(lambda all_: [(int(it[-1]), it.flags.writeable) for it in all_], arrays)
        assert job.result() == [(i, False) for i in range(1100)]
