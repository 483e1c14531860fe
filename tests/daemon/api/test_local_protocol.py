"""The plain frames on the daemon's unix socket, spoken by hand."""

import random
import socket

import grpc
import pytest

import treadle
from tests.harness import PATIENCE, workers_are_free
from treadle._rpc import frames
from treadle.v1 import service_pb2


@pytest.fixture
def link(client):
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(PATIENCE)
        link.connect(client.address.removeprefix("unix:"))
        link.sendall(frames.GREETING)
        yield link


def read(link, size):
    data = b""
    while len(data) < size and (piece := link.recv(size - len(data))):
        data += piece
    return data


def reply(link):
    return frames.to_reply(read(link, frames.size_of(read(link, frames.HEADER))))


def result_of(job):
    request = service_pb2.ReadResultRequest(job_id=job.id)
    return {"method": "ReadResult", "request": request.SerializeToString()}


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ({"method": "Nothing", "request": b""}, grpc.StatusCode.UNIMPLEMENTED),
        ({"method": "GetJob", "request": b"\xff"}, grpc.StatusCode.INVALID_ARGUMENT),
        ({"method": "GetJob", "last": True}, grpc.StatusCode.INVALID_ARGUMENT),
        ({"method": "ReadLog", "last": True}, grpc.StatusCode.INVALID_ARGUMENT),
    ],
)
def test_a_bad_call_fails_alone(link, call, code):
    link.sendall(frames.frame(id=7, **call))
    answer = reply(link)
    assert (answer.id, answer.end, answer.code) == (7, True, code.value[0])
    link.sendall(frames.frame(id=8, method="GetServerInfo", request=b""))
    assert frames.response_in(reply(link), "GetServerInfo").workers == 2


@pytest.mark.parametrize("data", [b"\xff\xff\xff\x7f", b"\x02\0\0\0\xff\xff"])
def test_a_frame_that_is_too_large_or_no_message_ends_the_connection(link, data):
    link.sendall(data)
    assert link.recv(1) == b""


def test_a_call_gets_no_more_responses_than_its_credit(client, link):
    job = client.map(bytes, [300_000] * 100)
    job.result()
    link.sendall(frames.frame(id=1, credit=1, **result_of(job)))
    for _ in range(2):
        assert (answer := reply(link)).id == 1
        assert not answer.end
        link.sendall(frames.frame(id=2, method="GetServerInfo", request=b""))
        assert reply(link).id == 2
        link.sendall(frames.frame(id=1, credit=1))


def test_a_caller_that_never_reads_holds_up_nobody(client, link, gate):
    job = client.map(bytes, [50_000] * 400)
    job.result()
    link.sendall(b"".join(frames.frame(id=n, **result_of(job)) for n in range(50)))
    assert workers_are_free(client, gate)


def test_any_order_of_messages_leaves_the_daemon_whole(start):
    daemon, rng = start(), random.Random(1)
    methods = [*service_pb2.DESCRIPTOR.services_by_name["JobService"].methods_by_name, *[""] * 20]
    for _ in range(100):
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(PATIENCE)
            link.connect(daemon.address.removeprefix("unix:"))
            calls = [
                frames.frame(
                    id=rng.randrange(3),
                    method=rng.choice(methods),
                    request=rng.choice([None, b"", b"\x08\x01", rng.randbytes(3)]),
                    last=rng.random() < 0.2,
                    cancel=rng.random() < 0.1,
                    credit=rng.randrange(2),
                )
                for _ in range(30)
            ]
            end = frames.frame(id=9, method="GetServerInfo", request=b"")
            link.sendall(b"".join([frames.GREETING, *calls, end]))
            while reply(link).id != 9:
                pass
    with daemon.connect() as client:
        assert client.submit(abs, -1).result() == 1


def test_a_transport_that_cannot_be_is_named(client):
    with pytest.raises(ValueError, match="'local' or 'grpc', not 'pigeon'"):
        treadle.connect(client.address, transport="pigeon")
    with pytest.raises(ValueError, match="needs a unix socket"):
        treadle.connect("127.0.0.1:1", transport="local")
