"""Channels between a client and a job."""

import asyncio
import contextlib
import dataclasses
import os
import queue as queues
import threading
import time

import pytest

import treadle
from tests.harness import PATIENCE, python
from treadle import routines
from treadle.routines import ChanClosed
from treadle.v1.service_pb2 import OpenStreamRequest

MIB = 1 << 20


@pytest.fixture
def quick(client):
    return client.options(durable=False)


def echo(values, out):
    for value in values:
        out.send(value)


def feed(stream, values):
    def work():
        with stream:
            for value in values:
                stream.send(value)

    threading.Thread(target=work, daemon=True).start()


def fill(stream, value):
    count = 0
    while stream.try_send(value):
        count += 1
    return count


@pytest.mark.parametrize("way", ["local", "grpc", "tcp"])
def test_values_go_there_and_back_once_each_in_order(start, folder, way):
    daemon = start("--listen=127.0.0.1:0", f"--listen=unix:{folder}/socket", "--workers=1")
    if way == "tcp":
        client = treadle.connect(daemon.tcp_address, token=(daemon.folder / "token").read_text())
    else:
        client = daemon.connect(transport=way)
    values = [*range(1000), None, b"", os.urandom(8 * MIB - 100), *[b"x" * MIB] * 3, "last"]
    with client:
        there, back = client.stream(capacity=7), client.stream()
        job = client.options(durable=False).submit(echo, there.receiver(), back.sender())
        feed(there, values)
        assert list(back) == values
        assert job.result() is None


def test_a_sender_gets_exactly_its_capacity_ahead_of_the_job(quick, gate):
    def take_one(values, door):
        door.wait(values.recv())
        return list(values)

    stream = quick.stream(capacity=3)
    assert [stream.try_send(n) for n in range(4)] == [True, True, True, False]
    job = quick.submit(take_one, stream.receiver(), gate.door)
    visitor = gate.next()
    stream.send(3, timeout=PATIENCE)
    with pytest.raises(TimeoutError):
        stream.send("never", timeout=0.05)
    stream.close()
    with pytest.raises(ChanClosed):
        stream.send("never")
    visitor.release()
    assert (visitor.note, job.result()) == (0, [1, 2, 3])


def test_a_job_gets_no_further_ahead_and_can_end_before_the_client_reads(quick):
    def flood(out):
        for n in range(3):
            out.send(n)
        with contextlib.suppress(TimeoutError):
            out.send("never", timeout=0.1)

    stream = quick.stream(capacity=3)
    assert stream.try_recv() == (None, False)
    with pytest.raises(TimeoutError):
        stream.recv(timeout=0.01)
    quick.submit(flood, stream.sender()).result()
    assert list(stream) == [0, 1, 2]
    with pytest.raises(ChanClosed):
        stream.try_recv()


def test_bytes_are_bounded_too(quick):
    stream = quick.stream(capacity=1000)
    with pytest.raises(treadle.LimitExceeded, match="limit of 8,388,608"):
        stream.send(bytes(8 * MIB))
    with pytest.raises(treadle.SerializationError):
        stream.send(threading.Lock())
    assert fill(stream, bytes(4 * MIB)) == 4
    stream.close()
    assert quick.submit(lambda it: sum(map(len, it)), stream.receiver()).result() == 16 * MIB


def test_the_daemon_holds_only_so_much_for_a_caller_that_ignores_the_window(client):
    requests = queues.SimpleQueue()
    for _ in range(9):
        requests.put(OpenStreamRequest(news={"values": [bytes(4 * MIB)]}))
    with pytest.raises(treadle.LimitExceeded, match="backlog"):
        list(client._connection.transport.stream("OpenStream", iter(requests.get, None)))
    requests.put(None)


def test_ends_work_in_select_and_carry_a_scripts_classes(quick):
    @dataclasses.dataclass
    class Point:
        x: int

    def pick(left, right, out):
        for _ in range(2):
            index, point = routines.select(routines.recv_case(left), routines.recv_case(right))
            routines.select(routines.send_case(out, Point(10 * index + point.x)))
        return type(point) is Point

    left, right, out = (quick.stream() for _ in range(3))
    job = quick.submit(pick, left.receiver(), right.receiver(), out=out.sender())
    right.send(Point(1))
    assert out.recv() == Point(11)
    left.send(Point(2))
    assert list(out) == [Point(2)]
    assert job.result()


@pytest.mark.threads_only
def test_jobs_that_wait_on_streams_hold_no_worker_and_are_not_deadlocked(start):
    def relay(values, out):
        routines.go(echo, values, out).result()

    with start("--workers=1").connect() as client:
        pairs = [(client.stream(), client.stream()) for _ in range(4)]
        for (values, out), body in zip(pairs, [echo, relay] * 2, strict=True):
            client.options(durable=False).submit(body, values.receiver(), out.sender())
        with pytest.raises(routines.Deadlock):  # By then, the others have waited for longer.
            client.submit(lambda: routines.Chan().recv()).result()
        for n, (values, out) in enumerate(reversed(pairs)):
            values.send(n)
            assert out.recv(timeout=PATIENCE) == n


def test_a_close_arrives_while_the_job_goes_on(quick):
    def answer_then_listen(out, values):
        out.send(1)
        out.close()
        return list(values)

    out, values = quick.stream(), quick.stream()
    job = quick.submit(answer_then_listen, out.sender(), values.receiver())
    feed(values, list(out))
    assert job.result() == [1]


def test_closing_or_dropping_the_clients_end_closes_the_jobs(quick):
    def count(out):
        try:
            while True:
                out.send(0)
        except ChanClosed:
            return "closed"

    with quick.stream() as stream:
        job = quick.submit(count, stream.sender())
        assert stream.recv() == 0
    assert job.result() == "closed"
    job = quick.submit(count, quick.stream().sender())
    assert job.result() == "closed"


def test_sending_to_a_job_that_has_succeeded_raises(quick):
    stream = quick.stream(capacity=1)
    quick.submit(lambda it: it.recv(), stream.receiver())
    with pytest.raises(ChanClosed):
        list(map(stream.send, range(3)))


@pytest.mark.parametrize("error", [KeyError, TimeoutError, ChanClosed])
def test_a_failure_follows_the_values_and_is_no_clean_close(quick, error):
    def fail(values, out):
        try:
            out.send(1)
            raise error("the cause")
        finally:
            out.close()

    values, out = quick.stream(capacity=1), quick.stream()
    quick.submit(fail, values.receiver(), out.sender())
    assert out.recv() == 1
    with pytest.raises(treadle.StreamBroken, match="the cause") as caught:
        list(out)
    assert type(caught.value.__cause__) is error
    with pytest.raises(treadle.StreamBroken):
        list(map(values.send, range(2)))


@pytest.mark.parametrize("has_started", [True, False])
def test_cancelling_breaks_it(quick, queue, has_started):
    if not has_started:
        quick.pause(queue)
    values, out = quick.stream(), quick.stream()
    job = quick.options(queue=queue).submit(echo, values.receiver(), out.sender())
    if has_started:
        values.send(1)
        assert out.recv() == 1
    assert job.cancel()
    with pytest.raises(treadle.StreamBroken, match="JobCancelled"):
        out.recv()


@pytest.mark.parametrize(("isolated", "cause"), [(True, "WorkerCrashed"), (False, "run again")])
@pytest.mark.threads_only
def test_a_crash_breaks_it_and_doubles_nothing(start, isolated, cause):
    def crash(values, out):
        out.send("once")
        os._exit(values.recv())

    with start().connect() as client:
        values, out = client.stream(), client.stream()
        view = client.options(durable=False, isolated=isolated)
        view.submit(crash, values.receiver(), out.sender())
        assert out.recv() == "once"
        values.send(3)
        with pytest.raises(treadle.StreamBroken, match=cause):
            out.recv()


@pytest.mark.parametrize(
    ("make", "error"),
    [(lambda: bytes(8 * MIB), treadle.LimitExceeded), (threading.Lock, treadle.SerializationError)],
)
def test_a_value_that_the_job_cannot_send_fails_both(quick, make, error):
    stream = quick.stream()
    job = quick.submit(lambda out: out.send(make()), stream.sender())
    with pytest.raises(treadle.StreamBroken, match="pickle"):
        stream.recv()
    with pytest.raises(error):
        job.result()


def test_a_value_that_the_job_cannot_load_fails_it(quick):
    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    stream = quick.stream()
    stream.send(Unloadable())
    with pytest.raises(treadle.SerializationError, match="no number"):
        quick.submit(list, stream.receiver()).result()


def test_a_job_whose_client_dies_is_stopped_and_sees_no_clean_close(client, gate):
    source = """if True:
        import socket, sys, treadle
        def wait(values, out, path):
            try:
                out.send("waiting")
                values.recv()
            except BaseException as error:
                with socket.socket(socket.AF_UNIX) as door:
                    door.connect(path)
                    door.sendall(f'[0, "{type(error).__name__}"]\\n'.encode())
        client = treadle.connect(sys.argv[1]).options(durable=False)
        values, out = client.stream(), client.stream()
        client.submit(wait, values.receiver(), out.sender(), sys.argv[2])
        print(out.recv())
        out.recv()
        """
    with python(source, client.address, gate.door.address) as process:
        assert process.stdout.readline() == "waiting\n"
        process.kill()
    assert gate.next().note == "Interrupted"


@pytest.mark.parametrize(("who", "complaint"), [("client", "is closed"), ("daemon", "is broken")])
def test_losing_the_daemon_breaks_it(start, who, complaint):
    daemon = start()
    with daemon.connect() as client:
        client._connection.outage_limit = 0.2  # As a timeout, it would bound the connecting too.
        values, out = client.stream(), client.stream()
        client.options(durable=False).submit(echo, values.receiver(), out.sender())
        values.send(1)
        assert out.recv() == 1
        client.close() if who == "client" else daemon.stop()
        with pytest.raises(treadle.TreadleError, match=complaint):
            out.recv(timeout=PATIENCE)


def test_an_end_goes_once_even_in_a_function_that_a_lane_would_keep(quick):
    stream = quick.stream()
    end = stream.sender()

    def send():
        end.send(1)

    with pytest.raises(ValueError, match="one job, once"):
        quick.submit(print, stream.sender(), stream.sender())
    quick.submit(send)
    with pytest.raises(ValueError, match="one job, once"):
        quick.submit(send)
    assert list(stream) == [1]


def test_a_timeout_of_nan_is_refused(client, quick):
    stream = client.stream()
    job = quick.submit(list, stream.receiver())
    for wait in (client.stream().recv, job.result, lambda timeout: stream.send(1, timeout)):
        with pytest.raises(ValueError, match="NaN"):
            wait(timeout=float("nan"))
    stream.close()
    assert job.result() == []


def test_misuse_is_named_and_leaves_the_end_usable(client, quick):
    stream = client.stream()
    end = stream.receiver()
    for view, complaint in [(client, "durable=False"), (quick.options(retries=1), "retries")]:
        with pytest.raises(ValueError, match=complaint):
            view.submit(list, end)
    with treadle.connect(client.address) as other, pytest.raises(ValueError, match="another"):
        other.options(durable=False).submit(list, end)
    for misuse in (quick.map, quick.submit_many):
        with pytest.raises(treadle.SerializationError, match="only to client"):
            misuse(list, [end])
    with client.executor() as pool, pytest.raises(treadle.SerializationError, match="only to"):
        pool.submit(list, end).result()
    with pytest.raises(treadle.SerializationError, match=r"pass its sender\(\) or receiver"):
        quick.submit(list, stream)
    with pytest.raises(TypeError, match="one way"):
        stream.recv()
    with pytest.raises(ValueError, match="capacity must be from 1"):
        client.stream(0)
    with pytest.raises(treadle.TreadleError, match="open no stream"):
        client.submit(lambda: treadle.current().client.stream()).result()
    feed(stream, [1])
    assert quick.submit(list, end).result() == [1]


@pytest.mark.parametrize("transport", ["local", "grpc"])
def test_in_asyncio_a_wait_can_be_cancelled_and_loses_nothing(client, transport):
    async def main():
        async with treadle.aio.connect(client.address, transport=transport) as twin:
            there, back = await twin.stream(2), await twin.stream(2)
            job = await twin.options(durable=False).submit(echo, there.receiver(), back.sender())
            with pytest.raises(TimeoutError):
                await back.recv(timeout=0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(back.recv(), 0.01)

            async def send_all():
                async with there:
                    for n in range(200):
                        await there.send(n)

            sending = asyncio.create_task(send_all())
            assert [n async for n in back] == list(range(200))
            await sending
            await job

    asyncio.run(main())


def test_a_client_of_any_python_can_stream(script, each_python):
    source = """
        def double(values, out):
            for value in values:
                out.send(2 * value)
        there, back = client.stream(), client.stream()
        client.options(durable=False).submit(double, there.receiver(), back.sender())
        with there:
            there.send("ab")
        print(list(back))
        """
    assert script(source, python=each_python) == "['abab']\n"


def test_an_exception_that_closes_a_stream_breaks_it(client):
    def work(out):
        try:
            with out:
                out.send(1)
                raise KeyError("lost")
        finally:
            time.sleep(0.3)

    stream = client.stream()
    client.options(durable=False).submit(work, stream.sender())
    assert stream.recv(PATIENCE) == 1
    with pytest.raises(treadle.StreamBroken, match="KeyError"):
        stream.recv(PATIENCE)


@pytest.mark.slow
def test_so_does_a_close_in_finally_however_long_the_cleanup(client):
    def work(out):
        try:
            raise KeyError("lost")
        finally:
            out.close()
            time.sleep(3600)

    stream = client.stream()
    job = client.options(durable=False).submit(work, stream.sender())
    with pytest.raises(treadle.StreamBroken, match="KeyError"):
        stream.recv(PATIENCE)
    job.cancel()


def test_an_exception_in_the_client_does_not_pass_for_the_end_of_its_stream(client):
    stream = client.stream()
    job = client.options(durable=False).submit(sum, stream.receiver())
    with contextlib.suppress(KeyError), stream:
        stream.send(1)
        raise KeyError
    stream.close()
    with pytest.raises(treadle.JobCancelled):
        job.result(PATIENCE)
