"""Jobs that only wait keep no other job from starting."""

import pytest

from tests.harness import PATIENCE
from treadle import routines

MORE_THAN_ARE_SENT_AHEAD = 270


@pytest.mark.parametrize("side", ["receives", "sends"])
def test_idle_stream_jobs(start, gate, side):
    door = gate.door

    def receive(values):
        door.ring()
        return sum(values)

    def send(out):
        door.ring()
        for value in range(10):
            out.send(value)

    with start().connect() as client:
        view = client.options(durable=False)
        streams = [client.stream(capacity=1) for _ in range(MORE_THAN_ARE_SENT_AHEAD)]
        jobs = [
            view.submit(receive, it.receiver())
            if side == "receives"
            else view.submit(send, it.sender())
            for it in streams
        ]
        for _ in jobs:
            gate.next().release()
        assert client.submit(abs, -1).result(timeout=PATIENCE) == 1
        if side == "sends":
            assert [sum(stream) for stream in streams] == [45] * len(jobs)
        else:
            for stream in streams:
                with stream:
                    stream.send(1)
            assert [job.result() for job in jobs] == [1] * len(jobs)


def test_jobs_whose_routines_all_wait(start, gate):
    door = gate.door

    def parent():
        return routines.go(door.wait).result()

    with start().connect() as client:
        jobs = [client.submit(parent) for _ in range(MORE_THAN_ARE_SENT_AHEAD)]
        visitors = [gate.next() for _ in jobs]
        assert client.submit(abs, -1).result(timeout=PATIENCE) == 1
        for visitor in visitors:
            visitor.release()
        assert [job.result() for job in jobs] == [None] * len(jobs)
