"""Old jobs, and uploads that no job uses, are removed."""

import os
import time

import pytest

import treadle
from tests.harness import eventually, python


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


def test_a_client_that_dies_in_mid_upload_leaves_nothing(start):
    daemon = start()
    script = """
import sys, treadle
from treadle._backends import payloads
def pieces():
    yield from [bytes(1 << 20)] * 3
    input()
payloads.upload_bytes = lambda server, data: server.upload(pieces)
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
