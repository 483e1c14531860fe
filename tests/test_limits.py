"""Limits, retention, and a full disk."""

import os
import time

import pytest

import treadle
from tests.harness import eventually, on_a_small_disk, python


@pytest.mark.parametrize(
    "options",
    [
        {"name": "n" * 257},
        {"queue": "q" * 257},
        {"request_id": "r" * 257},
        {"meta": "m" * 70_000},
        {"meta": "m" * (17 << 20)},
    ],
    ids=["name", "queue", "request_id", "meta", "message"],
)
def test_what_is_too_long_is_refused(client, options):
    with pytest.raises(treadle.LimitExceeded):
        client.options(**options).submit(abs, 1)


def test_a_full_queue_refuses_jobs_until_there_is_room(start):
    with start("--max-queued-jobs=700").connect() as client:
        client.pause()
        with pytest.raises(treadle.LimitExceeded, match="--max-queued-jobs") as caught:
            client.submit_many(abs, range(5000))
        assert caught.value.submitted == client.jobs()[::-1] != []
        client.resume()
        for job in caught.value.submitted:
            job.result()
        assert len(client.submit_many(abs, range(700))) == 700


def test_endless_input_is_refused_at_the_limit(start):
    with start("--max-input-size=1M").connect() as client:
        with pytest.raises(treadle.LimitExceeded, match="--max-input-size"):
            client.map(abs, iter(int, 1))
        with pytest.raises(treadle.LimitExceeded):
            client.submit(len, bytes(2 << 20))
        client._connection.server.max_input_bytes = 1 << 40
        with pytest.raises(treadle.LimitExceeded):
            client.submit(len, bytes(2 << 20))
        assert client.jobs() == []


def test_old_jobs_expire_with_their_blobs_unless_a_named_queue_holds_them(start):
    daemon = start("--retention=1")
    with daemon.connect() as client:
        data = os.urandom(200_000)
        kept = client.options(queue="named").submit(bytes, data)
        client.submit(bytes, data)
        client.submit(bytes, data[::-1])
        eventually(lambda: client.jobs() == [kept])
        assert kept.result() == data
        eventually(lambda: len(os.listdir(daemon.folder / "blobs")) == 2)
        kept.ack()
        eventually(lambda: not os.listdir(daemon.folder / "blobs"))
        with pytest.raises(treadle.JobNotFound, match="expired"):
            kept.result()


def test_a_full_store_refuses_jobs_rather_than_drop_a_named_queues_result(start):
    with start("--max-store-size=8M", "--min-retention=0").connect() as client:
        named = client.options(queue="named")
        jobs = [named.submit(os.urandom, 3_300_000) for _ in range(2)]
        assert [len(job.result()) for job in jobs] == [3_300_000] * 2
        with pytest.raises(treadle.LimitExceeded, match="--max-store-size"):
            client.submit(abs, 1)
        for job in jobs:
            job.ack()
        eventually(lambda: len(client.jobs()) == 1)
        assert named.submit(abs, -1).result() == 1


def test_refused_uploads_do_not_fill_the_store(start):
    daemon = start("--max-store-size=20M", "--min-retention=0", "--max-queued-jobs=1")
    with daemon.connect() as client:
        client.pause()
        client.submit(abs, 1)
        with pytest.raises(treadle.LimitExceeded, match="queue is full"):
            client.submit(len, os.urandom(1 << 20))
        assert os.listdir(daemon.folder / "blobs") == []
        with pytest.raises(treadle.LimitExceeded, match="store is full"):
            client.map(len, (os.urandom(1 << 20) for _ in range(40)))
        eventually(lambda: len(os.listdir(daemon.folder / "blobs")) < 14)


def test_a_job_does_not_time_out_while_its_outcome_waits_for_room(start, gate, folder):
    daemon = start(program="treadled-faulty", env={"FAULTS_DISK_FULL": str(folder / "full")})
    door = gate.door
    with daemon.connect() as client:
        job = client.options(timeout=1).submit(lambda: (door.wait(), print("stall"), door.wait()))
        first = gate.next()
        (folder / "full").touch()
        first.release()
        daemon.await_log("work is on hold")
        gate.next().release()
        with pytest.raises(TimeoutError):
            job.result(timeout=1.5)
        (folder / "full").unlink()
        assert job.result() == (None, None, None)


def test_a_client_that_dies_in_mid_upload_leaves_nothing(start):
    daemon = start()
    script = """
import sys, treadle
from treadle import _payloads
def pieces():
    yield from [bytes(1 << 20)] * 3
    input()
_payloads.upload_bytes = lambda connection, data: _payloads.upload(connection, pieces)
treadle.connect(sys.argv[1]).submit(len, bytes(1 << 20))
"""
    with python(script, daemon.address, stdin=-1) as uploader:
        eventually(lambda: list(daemon.folder.glob("scratch/upload-*")))
        uploader.kill()
    eventually(lambda: not list(daemon.folder.glob("scratch/upload-*")))
    with daemon.connect() as client:
        assert client.jobs() == os.listdir(daemon.folder / "blobs") == []


def test_an_upload_that_no_job_came_for_is_collected(start):
    daemon = start()
    daemon.stop()
    for name, age in (("stale", 2 * 86_400), ("fresh", 60)):
        (daemon.folder / "blobs" / name).write_text("x")
        os.utime(daemon.folder / "blobs" / name, (time.time() - age,) * 2)
    daemon.start()
    eventually(lambda: os.listdir(daemon.folder / "blobs") == ["fresh"])


def survives_a_full_disk(daemon, gate, fill, free):
    door = gate.door
    with daemon.connect() as client:
        sizes = (50_000, 5_000_000)
        jobs = client.submit_many(lambda size: (door.wait(), bytes(size))[1], sizes)
        visitors = [gate.next(), gate.next()]
        eventually(lambda: jobs[1].status().state == "running")
        fill()
        for argument in (b"", bytes(1 << 20)):
            with pytest.raises(treadle.LimitExceeded, match=r"disk is full|No space"):
                client.submit(len, argument)
        for visitor in visitors:
            visitor.release()
        daemon.await_log("work is on hold")
        assert jobs[1].status().state == "running"
        free()
        assert [job.result() for job in jobs] == list(map(bytes, sizes))
        assert client.submit(abs, -1).result() == 1
        assert len(client.jobs()) == 3


def test_failing_writes_refuse_new_jobs_and_lose_none(start, gate, folder):
    flag = folder / "full"
    daemon = start(program="treadled-faulty", env={"FAULTS_DISK_FULL": str(flag)})
    survives_a_full_disk(daemon, gate, flag.touch, flag.unlink)


def test_a_really_full_disk_refuses_new_jobs_and_loses_none(start, gate, folder):
    daemon, ballast = on_a_small_disk(start, folder, 40 << 20)

    def fill():
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(41 << 20))

    survives_a_full_disk(daemon, gate, fill, ballast.unlink)
