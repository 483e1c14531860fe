"""A copy of a live data folder is a data folder."""

import fcntl
import hashlib
import os
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.harness import WITHOUT_PRIVILEGE, Script, refusal, run


def noise(seed):
    """Large enough to be a blob."""
    return random.Random(seed).randbytes(100_000)


def echo(data):
    return hashlib.sha256(data).hexdigest(), data


def back_up(daemon, target):
    done = run(*WITHOUT_PRIVILEGE, "treadled", f"--data-dir={daemon.folder}", f"--backup={target}")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("live", [True, False])
def test_a_restored_copy_has_the_results_queues_and_backlog(start, folder, gate, live):
    daemon = start("--listen=127.0.0.1:0")
    with daemon.connect() as client:
        client.pause("held")
        done = client.options(queue="kept").submit(echo, noise(1))
        done.result()
        queued = client.options(queue="held").submit(echo, noise(2))
        running = client.submit(gate.door.wait)
        gate.next()
        if not live:
            daemon.stop()
            daemon.folder.chmod(0o500)
        back_up(daemon, f"{folder}/data1/")
        daemon.folder.chmod(0o700)
    assert {path.name for path in (folder / "data1").iterdir()} == {"treadle.db", "blobs"}
    assert not [path for path in (folder / "data1").rglob("*") if path.stat().st_mode & 0o077]

    with start().connect() as client:
        gate.next().release()
        assert client.job(running.id).result() is None
        assert next(client.results("kept")).result() == echo(noise(1))
        assert client.job(queued.id).status().state == "queued"
        client.resume("held")
        assert client.job(queued.id).result() == echo(noise(2))


def test_copies_taken_while_jobs_come_and_expire_are_whole(start, folder):
    daemon = start("--retention=0.3", "--min-retention=0")
    kept, enough = {}, threading.Event()

    def churn(client):
        for seed in range(5000):
            client.submit_many(echo, [noise(f"{seed}.{n}") for n in range(5)])
            kept[client.options(queue="kept").submit(echo, noise(seed)).id] = seed
            if enough.is_set():
                return

    with daemon.connect() as client, ThreadPoolExecutor() as pool:
        first = client.submit(abs, 0)
        churning = pool.submit(churn, client)
        try:
            for job in client.results("kept"):  # Until jobs expire as fast as they come.
                job.result()
                if first.id not in {status.id for status in client.statuses(name="abs")}:
                    break
            promised = []
            for number in range(1, 4):
                promised.append(dict(kept))
                back_up(daemon, folder / f"data{number}")
        finally:
            enough.set()
        churning.result()

    for acknowledged in promised:
        with start().connect() as client:
            results = {job.id: job.result() for job in client.jobs(name="echo")}
        assert all(result == echo(result[1]) for result in results.values())
        assert all(results[job] == echo(noise(seed)) for job, seed in acknowledged.items())


def test_nothing_expires_while_a_backup_runs_and_it_does_afterwards(start):
    daemon = start("--retention=0", "--min-retention=0")
    backup = os.open(daemon.folder / "blobs", os.O_RDONLY)
    fcntl.flock(backup, fcntl.LOCK_SH)
    with daemon.connect() as client:
        job = client.submit(echo, noise(1))
        job.result()
        assert not list(client.results("nothing", timeout=1.5))
        assert client.job(job.id).result() == echo(noise(1))
        os.close(backup)
        for _ in range(600):
            if not list(client.results("nothing", timeout=0.1)) + os.listdir(
                daemon.folder / "blobs"
            ):
                break
        assert not os.listdir(daemon.folder / "blobs")
        with pytest.raises(treadle.JobNotFound):
            job.status()


def test_a_backup_that_fails_says_why_and_leaves_nothing(start, folder):
    daemon = start()
    daemon.connect().submit(echo, noise(1)).result()
    source = f"--data-dir={daemon.folder}"
    assert "exists already" in refusal(source, f"--backup={folder}")
    assert "--backup: it is empty" in refusal(source, "--backup", "")
    assert "no treadle.db" in refusal(f"--data-dir={folder}/wrong", f"--backup={folder}/copy")
    small = ["prlimit", "--fsize=20000"]
    assert "disk is full" in refusal(source, f"--backup={folder}/copy", prefix=small)
    lost = next((daemon.folder / "blobs").iterdir())
    lost.unlink()
    assert f"{lost}: No such file" in refusal(source, f"--backup={folder}/copy")
    assert list(folder.iterdir()) == [daemon.folder]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_backup_leaves_nothing(start, folder, number):
    (daemon := start()).stop()
    blobs = os.open(daemon.folder / "blobs", os.O_RDONLY)
    fcntl.flock(blobs, fcntl.LOCK_EX)
    command = ["treadled", f"--data-dir={daemon.folder}", f"--backup={folder}/copy"]
    with Script(command, stderr=subprocess.PIPE, text=True) as backup:
        while not list(folder.glob("copy.partial-*")):
            with pytest.raises(subprocess.TimeoutExpired):
                backup.wait(0.01)
        backup.send_signal(number)
        os.close(blobs)
        assert "it was interrupted" in backup.stderr.read()
    assert (backup.returncode, list(folder.iterdir())) == (1, [daemon.folder])
