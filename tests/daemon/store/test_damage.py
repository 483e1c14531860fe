"""A damaged row or blob, or a read that fails, costs no other job."""

import os
import sqlite3
from contextlib import closing

import pytest

import treadle


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE definitions SET work = x'ffff' WHERE job = 2",
        "UPDATE definitions SET work = x'' WHERE job = 2",
        "UPDATE definitions SET options = x'ffff' WHERE job = 2",
        "DELETE FROM definitions WHERE job = 2",
        "INSERT INTO checkpoints VALUES (2, x'ffff')",
    ],
)
def test_one_damaged_row_fails_only_its_job(start, damage):
    daemon = start()
    with daemon.connect() as client:
        client.pause()
        ids = [client.map_reduce([n], lambda n: [(n, n)]).id for n in range(3)]
    daemon.stop()
    with closing(sqlite3.connect(daemon.folder / "treadle.db")) as db, db:
        db.execute(damage)
    with daemon.start().connect() as client:
        client.resume()
        first, damaged, last = map(client.job, ids)
        with pytest.raises(treadle.TreadleError, match="cannot load the job"):
            damaged.result()
        assert (first.result(), last.result()) == ({0: [0]}, {2: [2]})
        assert sum(job.ack() for job in client.results(timeout=0)) == 3


def test_a_damaged_failure_does_not_stop_its_queue(start):
    daemon = start()
    with daemon.connect() as client:
        for job in client.submit_many(int, ["x", "y"]):
            with pytest.raises(ValueError, match="invalid literal"):
                job.result()
    daemon.stop()
    with closing(sqlite3.connect(daemon.folder / "treadle.db")) as db, db:
        db.execute("UPDATE jobs SET failure = x'ffff' WHERE id = 1")
    with daemon.start().connect() as client:
        assert sum(job.ack() for job in client.results(timeout=0)) == 2
        with pytest.raises(treadle.TreadleError, match="is damaged"):
            client.jobs()[-1].result()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE jobs SET value = NULL WHERE id = 1",
        "DELETE FROM batches WHERE job = 4",
        "DELETE FROM batches WHERE job = 2 AND position = 0",
        "DELETE FROM batches WHERE job = 2 AND position > 1",
        "DELETE FROM batches WHERE job = 3 AND position = 0",
        "UPDATE jobs SET state = 99 WHERE id = 1",
        "UPDATE jobs SET kind = 99 WHERE id = 2",
    ],
)
def test_a_damaged_result_never_passes_for_a_whole_one(start, damage):
    daemon, size = start(), 1 << 20
    with daemon.connect() as client:
        client.submit(abs, -1).result()
        client.map(bytes, [size] * 4).result()
        client.map_reduce(range(200), lambda n: [(n, os.urandom(size // 10))]).result()
        client.submit(bytes, 2000).result()  # Too long for its job's own row.
    daemon.stop()
    with closing(sqlite3.connect(daemon.folder / "treadle.db")) as db, db:
        db.execute(damage)
    with daemon.start().connect() as client:
        errors = []
        for job in client.jobs():
            try:
                job.result()
            except treadle.TreadleError as error:
                errors.append(str(error))
        assert ["is damaged" in error for error in errors] == [True]
        assert sum(job.ack() for job in client.results(timeout=0)) == 4


def test_a_job_waits_out_a_passing_read_error(start, folder):
    flag = folder / "unreadable"
    daemon = start(program="treadled-faulty", env={"FAULTS_UNREADABLE": str(flag)})
    with daemon.connect() as client:
        client.pause()
        job_id = client.submit(abs, -1).id
    daemon.stop()
    with daemon.start().connect() as client:
        flag.touch()
        client.resume()
        daemon.await_log("cannot load job")
        flag.unlink()
        job = client.job(job_id)
        assert (job.result(), job.status().attempts) == (1, 1)
