"""Daemons and engines are killed at random, under load from several clients.

FAULT_SEED picks another sequence of kills. What it meets still depends on timing.
"""

import collections
import contextlib
import operator
import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.harness import ends

SEED = int(os.environ.get("FAULT_SEED", "1"))


def unique(value):
    """Differs between two runs of one job, so a second outcome would show."""
    return value, os.urandom(8)


def slow_square(i):
    time.sleep(0.001)
    return unique(i * i)


def submit_something(client, rng):
    """Returns jobs, each with the test of its result."""
    n = rng.randrange(1, 200)
    match rng.randrange(4):
        case 0:
            data = rng.randbytes(n * 1000)
            return [(client.submit(unique, data), lambda it: it[0] == data)]
        case 1:
            jobs = client.submit_many(slow_square, range(n // 10 + 1))
            return [(job, lambda it, i=i: it[0] == i * i) for i, job in enumerate(jobs)]
        case 2:
            squares = [i * i for i in range(n)]
            return [(client.map(slow_square, range(n)), lambda it: [v for v, _ in it] == squares)]
    job = client.map_reduce(range(n * 100), lambda i: [(i // 2, i)], combine=operator.add)
    return [(job, lambda it: it == {k: 4 * k + 1 for k in range(n * 50)})]


def produce(daemon, seed, stop):
    """Returns the first result seen of each job that was acknowledged as stored."""
    rng, seen = random.Random(seed), {}
    with daemon.connect(timeout=120) as client:
        # A few kills in a row, of an engine that a suspect has to itself, pass for its fault.
        client = client.options(queue="work", retries=100)
        while not stop.is_set():
            for job, is_right in submit_something(client, rng):
                seen[job.id] = job.result()
                assert is_right(seen[job.id])
    return seen


def consume(daemon, done):
    acknowledged = set()
    with daemon.connect(timeout=120) as client:
        while True:
            last_round = done.is_set()
            for job in client.results("work", timeout=0.5):
                assert job.id not in acknowledged
                job.ack()
                acknowledged.add(job.id)
            if last_round:
                return acknowledged


def cut_power(folder, synced):
    """Leaves in the folder only what treadled-faulty saw being synced."""
    shutil.rmtree(folder)
    kept = {}
    for directory in (folder, folder / "blobs"):
        directory.mkdir()
        listing = synced / f"{directory.name}.listing"
        for entry in listing.read_text().splitlines() if listing.exists() else ():
            inode, name = entry.split()
            kept[directory / name] = (
                (synced / inode).read_bytes() if (synced / inode).exists() else b""
            )
    shutil.rmtree(synced)
    synced.mkdir()
    for path, contents in kept.items():
        path.write_bytes(contents)
        inode = path.stat().st_ino
        (synced / str(inode)).write_bytes(contents)
        with open(synced / f"{path.parent.name}.listing", "a") as listing:
            print(inode, path.name, file=listing)


def endure(daemon, kills, after_kill=lambda: None):
    rng, stop, done = random.Random(SEED), threading.Event(), threading.Event()
    victims = collections.Counter()
    with ThreadPoolExecutor() as pool:
        producers = [pool.submit(produce, daemon, SEED * 10 + i, stop) for i in range(3)]
        consumer = pool.submit(consume, daemon, done)
        try:
            while victims.total() < kills:
                time.sleep(rng.uniform(0, 0.8))
                engines = daemon.engines()
                if rng.random() < 0.5:
                    daemon.kill()
                    assert all(ends(engine.pid) for engine in engines)
                    after_kill()
                    daemon.start()
                    victims["daemon"] += 1
                elif engines:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        rng.choice(engines[:-1] or engines).kill()  # The youngest is the spare.
                        victims["engine"] += 1
            stop.set()
            seen = {id: value for each in producers for id, value in each.result().items()}
        finally:
            stop.set()
            done.set()

    assert consumer.result() == seen.keys()
    with daemon.connect() as client:
        statuses = list(client.statuses())
        assert {status.id for status in statuses} == seen.keys()
        assert all(client.job(id).result() == value for id, value in seen.items())
    reruns = sum(status.attempts > 1 for status in statuses)
    assert reruns > 0, "no kill met a running job"
    print(f"kills: {dict(victims)}; {len(seen)} jobs, {reruns} rerun; none lost, doubled or wrong")


LENGTHS = [12, pytest.param(200, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])]


@pytest.mark.parametrize("kills", LENGTHS)
def test_kills_lose_nothing(start, kills):
    endure(start("--max-deliveries=1000"), kills)


@pytest.mark.parametrize("kills", [12, pytest.param(60, marks=LENGTHS[1].marks)])
def test_power_cuts_lose_nothing(start, folder, kills):
    synced = folder / "synced"
    daemon = start(
        "--max-deliveries=1000", program="treadled-faulty", env={"FAULTS_SYNCED": str(synced)}
    )
    endure(daemon, kills, lambda: cut_power(daemon.folder, synced))
