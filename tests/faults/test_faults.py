"""Daemons and engines are killed at random, under load, and run short of disk and descriptors.

FAULT_SEED picks another sequence of faults. What it meets still depends on timing.
FAULT_KILLS sets the length of the slow runs.
"""

import collections
import contextlib
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import treadle
from tests.faults.load import Load
from tests.harness import ends, eventually, inside_mount, needs_namespaces
from tests.harness.power_cuts import cut_power
from tests.harness.shortages import failing_writes, few_descriptors, filled_disk

SEED = int(os.environ.get("FAULT_SEED", "1"))
NO_DEAD_LETTERS = "--max-deliveries=1000"


def kill_daemon(daemon):
    engines = daemon.engines()
    daemon.kill()
    assert all(ends(engine.pid) for engine in engines)


def inflict(daemon, shortages, after_kill, rng, counts):
    """One kill. Half of them follow a shortage, and half of those come before it is over."""
    time.sleep(rng.uniform(0, 0.8))
    kills_daemon = rng.random() < 0.5
    with contextlib.ExitStack() as shortage:
        if rng.random() < 0.5:
            name = rng.choice(list(shortages))
            shortage.enter_context(shortages[name](rng))
            counts[name] += 1
            time.sleep(rng.uniform(0.1, 0.5))
            if rng.random() < 0.5:
                shortage.close()
                time.sleep(rng.uniform(0, 0.3))
        if kills_daemon:
            kill_daemon(daemon)
            counts["daemon"] += 1
        elif engines := daemon.engines():
            with contextlib.suppress(psutil.NoSuchProcess):
                rng.choice(engines[:-1] or engines).kill()  # The youngest is the spare.
                counts["engine"] += 1
    if kills_daemon:
        after_kill()
        daemon.start()


def endure(daemon, kills, shortages, after_kill=lambda: None, tight=False):
    rng, load, counts = random.Random(SEED), Load(daemon, tight), collections.Counter()
    with ThreadPoolExecutor(5) as pool:
        producers = [pool.submit(load.produce, SEED * 10 + i) for i in range(3)]
        consumers = [pool.submit(load.consume), pool.submit(load.consume_late, SEED)]

        def while_all_is_well(holds):
            for each in (*producers, *consumers):
                if each.done():
                    each.result()
            return holds

        try:
            while while_all_is_well(counts["daemon"] + counts["engine"] < kills):
                inflict(daemon, shortages, after_kill, rng, counts)
            # With no restart to help it, the daemon must get over each shortage.
            for shortage in shortages.values():
                with shortage(rng):
                    time.sleep(0.3)
            eventually(lambda: while_all_is_well(load.counts["late acks"] or not kills))
            load.stop_producing.set()
            for producer in producers:
                producer.result()
            eventually(lambda: while_all_is_well(load.submitted <= load.acks.keys()))
        finally:
            load.stop_producing.set()
            load.stop_consuming.set()
    for consumer in consumers:
        consumer.result()

    kill_daemon(daemon)
    after_kill()
    daemon.start()
    reruns = sum(status.attempts > 1 for status in load.check())
    assert reruns > 0 or tight or not kills, "no kill met a running job"
    print(
        f"{dict(counts + load.counts)}; {len(load.submitted)} jobs; {reruns} rerun, with children"
    )


def lengths(quick, full):
    marks = [pytest.mark.slow, pytest.mark.timeout(3600)]
    full = int(os.environ.get("FAULT_KILLS", full))
    return pytest.mark.parametrize("kills", [quick, pytest.param(full, marks=marks)])


def start_faulty(start, folder, **settings):
    """Also returns the shortage of disk that it can be given."""
    flag = folder / "full"
    env = {"FAULTS_DISK_FULL": str(flag), **settings}
    daemon = start(NO_DEAD_LETTERS, program="treadled-faulty", env=env)
    return daemon, {"full disk": lambda _: failing_writes(flag)}


@lengths(8, 1000)
def test_kills_and_shortages_lose_nothing(start, folder, kills):
    daemon, shortages = start_faulty(start, folder)
    shortages["few descriptors"] = lambda rng: few_descriptors(daemon, rng.randrange(4))
    endure(daemon, kills, shortages)


@needs_namespaces
@lengths(4, 60)
def test_kills_on_a_real_disk_that_fills_lose_nothing(start, folder, kills):
    data = folder / "data0"
    data.mkdir()
    # This process keeps the disk mounted between one daemon and the next.
    mount = inside_mount("-t", "tmpfs", "-o", "size=64m", "none", data)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*mount, "sh", "-c", "echo; read _"], **pipes) as holder:
        assert holder.stdout.readline()
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        daemon = start(NO_DEAD_LETTERS, f"--listen=unix:{folder}/socket", prefix=enter)
        ballast = Path(f"/proc/{holder.pid}/root{data}/ballast")
        endure(daemon, kills, {"full disk": lambda _: filled_disk(ballast)}, tight=True)


@lengths(8, 60)
def test_power_cuts_lose_nothing(start, folder, kills):
    synced = folder / "synced"
    daemon, shortages = start_faulty(start, folder, FAULTS_SYNCED=str(synced))
    endure(daemon, kills, shortages, lambda: cut_power(daemon.folder, synced))


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        pytest.param(r"treadle\.db-wal$", "(jobs|acks) are lost", id="log"),
        pytest.param("/blobs/.", "past the end of its blob", id="blob"),
        pytest.param("/blobs$", "blob", id="blob's name"),
    ],
)
def test_a_power_cut_shows_a_sync_that_is_missing(start, folder, path, complaint):
    synced = folder / "synced"
    daemon, _ = start_faulty(start, folder, FAULTS_SYNCED=str(synced), FAULTS_NO_SYNC=path)
    with pytest.raises((AssertionError, treadle.TreadleError), match=complaint):
        endure(daemon, 0, {}, lambda: cut_power(daemon.folder, synced))
