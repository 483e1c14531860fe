"""A disk that fills, or whose writes fail."""

import os

import pytest

import treadle
from tests.harness import eventually, on_a_small_disk
from tests.harness.shortages import failing_writes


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


def test_acks_and_cancels_work_on_a_disk_that_another_program_has_filled(start, folder):
    daemon, ballast = on_a_small_disk(start, folder, 40 << 20)
    with daemon.connect() as client:
        client.pause("held")
        queued = client.options(queue="held").submit_many(abs, range(100))
        for job in client.options(queue="named").submit_many(os.urandom, [30_000] * 400):
            job.result()
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(41 << 20))
        assert all(job.cancel() for job in queued)
        assert sum(job.ack() for job in client.results("named", timeout=0)) == 400
        assert client.submit(abs, -1).result() == 1


def test_a_dead_clients_jobs_are_cancelled_though_the_disk_was_full(start, gate, folder):
    flag, door = folder / "full", gate.door
    daemon = start(program="treadled-faulty", env={"FAULTS_DISK_FULL": str(flag)})
    owner = daemon.connect()
    job = owner.options(durable=False).map(
        lambda _: (door.ring(), treadle.current().context.wait()), [0]
    )
    gate.next()
    flag.touch()
    with pytest.warns(RuntimeWarning, match="dropped"):
        owner.close()
    daemon.await_log("work is on hold")
    flag.unlink()
    with daemon.connect() as client:
        eventually(lambda: client.job(job.id).status().state == "cancelled")


def test_a_stored_job_may_be_sent_again_while_commits_fail(start, gate, folder):
    flag = folder / "full"
    daemon = start(program="treadled-faulty", env={"FAULTS_DISK_FULL": str(flag)})
    with daemon.connect() as client:
        view = client.options(request_id="once")
        job = view.submit(gate.door.wait)
        visitor = gate.next()
        with failing_writes(flag):
            visitor.release()
            daemon.await_log("work is on hold")
            assert view.submit(gate.door.wait) == job
            with pytest.raises(treadle.LimitExceeded):
                client.options(request_id="new").submit(abs, 1)
            with pytest.raises(treadle.TreadleError):
                view.submit(abs, 1)
        assert job.result() is None
