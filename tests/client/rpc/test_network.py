"""Calls return within their timeout: through a proxy, a new address or a dropped connection."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import treadle
from tests.harness import PATIENCE, eventually
from tests.harness.network import TOKEN, NameServer, Relay, WebProxy, move, nginx, on_tcp
from treadle import aio
from treadle._rpc import frames
from treadle._rpc.local_transport import LocalTransport
from treadle._rpc.time_limit import TimeLimit
from treadle.v1 import service_pb2

# What a busy machine may add to a timeout.
SLACK = 3


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class Awaited:
    """An `aio` client or job, whose methods run on a loop in another thread."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __next__(self):
        return self.__getattr__("__anext__")()

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            value = getattr(self._target, name)(*args, **kwargs)
            value = value if isinstance(value, aio.Results) else await value
            is_awaited = isinstance(value, aio.Job | aio.Client | aio.Results)
            return Awaited(value, self._loop) if is_awaited else value

        return lambda *args, **kwargs: asyncio.run_coroutine_threadsafe(
            call(*args, **kwargs), self._loop
        ).result(PATIENCE)


@pytest.fixture(params=["sync", "aio"])
def connect(request):
    with contextlib.ExitStack() as stack:
        module = treadle
        if request.param == "aio":
            loop = stack.enter_context(contextlib.closing(asyncio.new_event_loop()))
            (thread := threading.Thread(target=loop.run_forever)).start()
            stack.callback(thread.join)
            stack.callback(loop.call_soon_threadsafe, loop.stop)
            module = Awaited(aio, loop)

        def connect(address, **options):
            client = module.connect(address, token=TOKEN, **options)
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def in_background():
    pool = ThreadPoolExecutor(12)
    yield pool.submit
    pool.shutdown(wait=False)


@contextlib.contextmanager
def within(seconds):
    began = time.monotonic()
    yield
    assert time.monotonic() - began < seconds + SLACK


@contextlib.contextmanager
def frozen(daemon):
    daemon.freeze()
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_behind_nginx_a_wait_outlasts_a_restart(
    start, folder, certificate, connect, gate, in_background
):
    daemon, door = on_tcp(start, folder), gate.door
    with nginx(folder, certificate, daemon.tcp_address) as address:
        client = connect(address, ca_file=certificate[0])
        data = os.urandom(5 << 20)
        assert client.submit(bytes, data).result() == data

        loaded = folder / "loaded"

        class Announced:
            def __reduce__(self):
                return loaded.write_text, ("",)

        # The first value shows that the reply has begun, after which nginx can only reset it.
        job = client.map(lambda x: door.wait() if x else Announced(), [0, 1])
        result = in_background(job.result)
        gate.next()
        eventually(loaded.exists)
        daemon.kill()
        daemon.start()
        gate.next().release()
        assert result.result(PATIENCE) == [0, None]


def test_a_call_that_a_proxy_always_cuts_off_ends(start, folder, certificate):
    daemon = on_tcp(start, folder)
    with (
        nginx(
            folder, certificate, daemon.tcp_address, without="client_max_body_size 0;"
        ) as address,
        treadle.connect(address, token=TOKEN, ca_file=certificate[0], timeout=2) as client,
        within(2),
        pytest.raises(treadle.TreadleError, match=r"413|cut off"),
    ):
        client.put(bytes(5 << 20))


def test_a_daemon_is_found_at_its_new_address(start, folder, connect):
    daemon = on_tcp(start, folder)
    with NameServer() as names:
        job = connect(names.name_for(daemon.tcp_address)).submit(abs, -1)
        assert job.status()
        daemon.kill()
        names.host = "127.0.0.2"
        move(daemon, daemon.tcp_address.replace("127.0.0.1", names.host))
        daemon.start()
        with within(2):
            assert job.result() == 1


def test_a_dropped_connection_is_replaced_in_time(start, folder, connect, gate, in_background):
    with Relay(on_tcp(start, folder).tcp_address) as relay:
        client = connect(relay.address, timeout=4)
        job = client.submit(gate.door.wait)
        result, visitor = in_background(job.result), gate.next()
        client.put(bytes(16 << 20))  # After this, gRPC sends more than a socket holds.
        job.status()
        relay.drop()
        visitor.release()
        with within(4):
            assert client.submit(len, bytes(32 << 20)).result() == 32 << 20
            assert result.result(PATIENCE) is None


@pytest.mark.parametrize("way", ["local", "grpc", "tcp", "nginx"])
def test_no_call_to_a_frozen_daemon_outlasts_the_timeout(
    start, folder, certificate, connect, gate, in_background, way
):
    daemon = on_tcp(start, folder)
    with contextlib.ExitStack() as stack:
        if way == "nginx":
            address = stack.enter_context(nginx(folder, certificate, daemon.tcp_address))
            client = connect(address, ca_file=certificate[0], timeout=2)
        elif way == "tcp":
            client = connect(daemon.tcp_address, timeout=2)
        else:
            client = connect(daemon.address, transport=way, timeout=2)
        job = client.submit(gate.door.wait)
        visitor = gate.next()
        with frozen(daemon), within(2):
            calls = [
                in_background(job.result),
                in_background(job.status),
                in_background(client.submit, abs, -1),
                in_background(client.put, bytes(32 << 20)),
            ]
            with pytest.raises(TimeoutError, match="has not finished"):
                job.result(timeout=0.1)
            for call in calls:
                with pytest.raises(treadle.Unavailable, match="no daemon answers"):
                    call.result(PATIENCE)
        visitor.release()
        assert job.result() is None


@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_consumers_and_executors_give_up_on_a_frozen_daemon(start, gate, in_background, transport):
    daemon = start()
    with daemon.connect(transport=transport, timeout=2) as client, client.executor() as executor:
        future = executor.submit(gate.door.wait)
        gate.next()
        with frozen(daemon), within(2):
            taken = in_background(next, client.results())
            connected = in_background(daemon.connect, transport=transport, timeout=1)
            for call in (taken, connected):
                assert isinstance(call.exception(PATIENCE), treadle.Unavailable)
            assert "not replied" in str(future.exception(PATIENCE))


@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_a_wait_on_a_daemon_that_answers_may_outlast_the_timeout(start, connect, transport):
    client = connect(start().address, transport=transport, timeout=2)
    assert client.submit(time.sleep, 2.5).result() is None


def test_only_loopback_bypasses_http_proxy(start, folder, connect, monkeypatch):
    address = on_tcp(start, folder).tcp_address
    with WebProxy() as proxy, NameServer() as names:
        monkeypatch.setenv("http_proxy", f"http://{proxy.address}")
        for each in (address, address.replace("127.0.0.1", "localhost")):
            assert connect(each).submit(abs, -1).result() == 1
        assert not proxy.requests
        with contextlib.suppress(treadle.Unavailable):
            connect(names.name_for(address), timeout=0.5)
        eventually(lambda: proxy.requests)
        assert proxy.requests[0].startswith(b"CONNECT daemon.test")


@contextlib.contextmanager
def killed(daemon):
    daemon.kill()
    try:
        yield
    finally:
        daemon.start()


@pytest.mark.parametrize("outage", [frozen, killed])
@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_each_wait_ends_with_its_own_timeout_in_an_outage(
    start, folder, connect, gate, in_background, transport, outage
):
    daemon, door = start(), gate.door
    client = connect(daemon.address, transport=transport)
    client.submit(abs, -1).result()
    under_way = client.results(timeout=0.3)
    next(under_way)
    waits = [under_way.__next__, client.results("other", timeout=0).__next__]
    rows = client.map(door.wait, [0])
    gate.next()
    waits += [partial(rows.result, timeout=0.3), partial(rows.save, folder / "out.csv", 0.3)]
    with outage(daemon), within(0.3):
        # These take all of an `aio` client's threads.
        untimed = [in_background(rows.profile) for _ in range(4)]
        calls = [in_background(wait) for wait in waits]
        errors = [call.exception(PATIENCE) for call in calls]
    assert list(map(type, errors)) == [treadle.Unavailable] * 2 + [TimeoutError] * 2
    assert "no daemon answers" in str(errors[0])
    assert not any(call.exception(PATIENCE) for call in untimed)


@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGKILL])
@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_a_timeout_holds_if_the_outage_begins_while_a_result_is_fetched(
    start, connect, transport, how
):
    daemon = start()
    pid = daemon.process.pid

    class BeginsOutage:
        def __reduce__(self):
            return os.kill, (pid, how)

    client = connect(daemon.address, transport=transport)
    job = client.map(lambda x: bytes(2 << 20) if x else BeginsOutage(), range(4))
    eventually(lambda: job.status().finished_at)
    try:
        with within(0.3), pytest.raises(TimeoutError):
            job.result(timeout=0.3)
    finally:
        daemon.kill()


def test_a_timeout_holds_if_the_daemon_stops_in_the_middle_of_a_reply(folder):
    path = str(folder / "half")
    transport = LocalTransport(f"unix:{path}")
    with socket.create_server(path, family=socket.AF_UNIX) as listener:

        def answer_in_part():
            link = listener.accept()[0]
            link.sendall(frames.frame(request=bytes(1000))[:500])
            return link

        with ThreadPoolExecutor() as pool:
            link = pool.submit(answer_in_part)
            with within(0.1), TimeLimit(time.monotonic() + 0.1), pytest.raises(TimeoutError):
                transport.call("GetJob", service_pb2.GetJobRequest())
            link.result().close()
    transport.close()


@pytest.mark.parametrize("way", ["queue", "submit_many"])
def test_a_timeout_holds_for_a_large_value_that_was_announced_before_the_outage(
    start, connect, way
):
    daemon = start()
    with daemon.connect() as client:
        first, *_, job = client.submit_many(bytes, [100_000] * 10)
        eventually(lambda: job.status().finished_at)
        first.result()
        if way == "queue":
            results = connect(daemon.address).results()
            job = next(results)
        with frozen(daemon), within(0.3), pytest.raises(TimeoutError):
            job.result(timeout=0.3)


def test_a_consumer_with_a_long_timeout_outlasts_a_restart(start, connect, in_background):
    daemon = start()
    client = connect(daemon.address)
    results = client.results(timeout=PATIENCE)
    taken = in_background(results.__next__)
    daemon.kill()
    daemon.start()
    client.submit(abs, -1)
    assert taken.result(PATIENCE).result() == 1


@pytest.mark.parametrize("outage", [frozen, killed])
@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_tasks_and_streams_keep_their_timeouts_in_an_outage(
    start, gate, in_background, transport, outage
):
    daemon = start()
    with daemon.connect(transport=transport) as client:
        executor, view = client.executor(), client.options(durable=False)
        many = client.submit_many(gate.door.wait, range(10))
        gate.next()
        stream = client.stream()
        view.submit(lambda out: None, stream.sender())
        waits = [
            partial(many[0].result, 0.3),
            partial(view.submit(gate.door.wait).result, 0.3),
            partial(executor.submit(gate.door.wait).result, 0.3),
            partial(next, executor.map(gate.door.wait, [0], timeout=0.3)),
            partial(stream.recv, 0.3),
        ]
        with outage(daemon), within(0.3):
            for call in [in_background(wait) for wait in waits]:
                assert call.exception(PATIENCE)
        executor.shutdown(wait=False, cancel_futures=True)
