"""A MapReduce that outgrows its memory, or is killed, gives the sequential loop's result."""

import dataclasses
import datetime
import functools
import math
import operator
import os
import random
import signal
import sqlite3
import time
from collections import Counter, defaultdict
from contextlib import closing
from decimal import Decimal
from fractions import Fraction

import pytest

import treadle
from tests.engine.mapreduce.comparison import spelled
from tests.harness import PATIENCE

SMALL = "--table-memory=256K"


def grouped(items, mapper):
    groups = defaultdict(list)
    for item in items:
        for key, value in mapper(item):
            groups[key].append(value)
    return groups


def checkpoints(daemon):
    with closing(sqlite3.connect(f"file:{daemon.folder}/treadle.db?mode=ro", uri=True)) as db:
        return db.execute("SELECT count(*) FROM checkpoints").fetchone()[0]


def until(client, holds):
    """For the daemon's housekeeping, of which it tells nobody."""
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        list(client.results("nothing", timeout=0.02))


def files_of(daemon):
    return [it for name in ("blobs", "scratch") for it in (daemon.folder / name).rglob("r*")]


@dataclasses.dataclass(frozen=True)
class Named:
    name: str


def any_key(rng):
    n = int(rng.paretovariate(0.3)) % 5000
    return rng.choice([n, float(n), Fraction(n), f"k{n}", (n, None), Named(f"k{n}")])


FOLDS = {
    "collect": (None, lambda rng, n: n),
    "sum": (operator.add, lambda rng, n: rng.choice([n, 2**62, True])),
    "floats": (operator.add, lambda rng, n: rng.random() * 10 ** rng.randrange(30)),
    "decimals": (operator.add, lambda rng, n: Decimal(n).scaleb(rng.randrange(-11, 2))),
    "min": (min, lambda rng, n: rng.choice([int, float])(rng.randrange(9))),
    "concatenate": (operator.add, lambda rng, n: f"{n},"),
    "union": (operator.or_, lambda rng, n: {n % 50, rng.choice([7, 7.0])} if n % 9 else set()),
    "custom": (lambda a, b: (a[0], b[1], a[2] + b[2]), lambda rng, n: (n, n, 1)),
}


@pytest.mark.parametrize("name", FOLDS)
@pytest.mark.parametrize("general", [False, True], ids=["plain", "mixed"])
def test_every_fold_is_the_loops_through_spills_and_a_kill(start, gate, name, general):
    (combine, make_value), door, count = FOLDS[name], gate.door, 1200

    def emit(n):
        rng = random.Random(n)
        for _ in range(20):
            key = any_key(rng) if general else int(rng.paretovariate(0.2)) % 50_000
            yield key, make_value(rng, n)

    def mapper(n):
        if n == 600 and treadle.current().attempt == 1:
            door.wait()
        if n % 3 == 0:
            time.sleep(0.0002)  # So that checks fall inside chunks too.
        return emit(n)

    daemon = start("--table-memory=32K", "--workers=3")
    with daemon.connect() as client:
        job = client.map_reduce(range(count), mapper, combine=combine)
        gate.next()
        until(client, lambda: job.status().state == "running" and checkpoints(daemon) > 3)
        daemon.kill()
        daemon.start()
        result = job.result()
    fold = math.fsum if name == "floats" else functools.partial(functools.reduce, combine)
    expected = {k: fold(v) if combine else v for k, v in grouped(range(count), emit).items()}
    assert spelled(result) == spelled(expected)


@pytest.mark.parametrize("memory", ["2M", "32K"], ids=["loaded at once", "rehashed"])
def test_equal_keys_of_both_kinds_keep_their_many_values_in_order(start, memory):
    def mapper(n):
        for value in range(n * 200, n * 200 + 200):
            yield Fraction(1) if value % 500 == 7 else 1, value
            yield Named("general"), value

    with start(f"--table-memory={memory}").connect() as client:
        assert client.map_reduce(range(300), mapper).result() == grouped(range(300), mapper)


@pytest.mark.parametrize("victim", ["daemon", "engine", "drain"])
def test_a_killed_job_resumes_and_keeps_its_skipped_items(start, folder, gate, victim):
    door, calls = gate.door, folder / "calls"

    def mapper(n):
        with open(calls, "a") as log:
            log.write(f"{n}\n")
        if n == 1500 and treadle.current().attempt == 1:
            door.wait()
        time.sleep(0.0003)
        yield n % 3, 1 // (n % 100)

    daemon = start("--workers=1", "--checkpoint-interval=0.02", "--stop-grace=0")
    with daemon.connect() as client:
        view = client.options(on_error="skip", max_errors=20)
        job = view.map_reduce(range(2000), mapper, combine=operator.add)
        engine = gate.next().pid
        until(client, lambda: job.status().done > 1400 and checkpoints(daemon) > 5)
        if victim == "engine":
            os.kill(engine, signal.SIGKILL)
        else:
            daemon.stop(signal.SIGKILL if victim == "daemon" else signal.SIGTERM)
            daemon.start()
        assert job.result() == Counter(n % 3 for n in range(1, 2000, 100))
        assert [error.index for error in job.errors()] == list(range(0, 2000, 100))
        assert (job.status().failed_items, job.status().done) == (20, 2000)
        until(client, lambda: not files_of(daemon))
    times = Counter(map(int, calls.read_text().split()))
    assert {times[n] for n in range(1000)} == {1}


def test_a_job_does_not_resume_over_a_changed_file_and_a_retry_starts_afresh(start, folder, gate):
    path, door = folder / "in.txt", gate.door
    path.write_text("old\n" * 1000)

    def mapper(line):
        if treadle.current().index == 900 and treadle.current().attempt in (1, 3):
            door.wait()
        yield line, 1

    daemon = start("--workers=1", "--checkpoint-interval=0.000001", "--table-memory=1")
    with daemon.connect() as client:
        job = client.map_reduce(treadle.lines(path), mapper, combine=operator.add)
        gate.next()
        until(client, lambda: checkpoints(daemon))
        daemon.kill()
        path.write_text("new\n" * 1000)
        daemon.start()
        with pytest.raises(OSError, match=r"in\.txt has changed since the job was submitted"):
            job.result()
        job.retry()
        gate.next()
        until(client, lambda: checkpoints(daemon))
        daemon.kill()
        daemon.start()
        assert job.result() == {"new": 1000}


@pytest.mark.parametrize("contents", ["old", "newer"])
def test_a_retry_after_a_timeout_resumes_unless_the_file_has_changed(start, folder, gate, contents):
    path, calls, door = folder / "in.txt", folder / "calls", gate.door
    path.write_text("old\n" * 100)

    def mapper(line):
        current = treadle.current()
        with open(calls, "a") as log:
            log.write(f"{current.index}\n")
        if (current.index, current.attempt) == (90, 1):
            current.context.wait()
        if (current.index, current.attempt) == (95, 2):
            door.wait()
        yield line, 1

    daemon = start("--workers=1", "--checkpoint-interval=0.000001", "--table-memory=1")
    with daemon.connect() as client:
        client.map_reduce(treadle.lines(path), lambda _: ()).result()  # The engine is up.
        view = client.options(timeout=2)
        job = view.map_reduce(treadle.lines(path), mapper, combine=operator.add)
        with pytest.raises(treadle.JobTimedOut):
            job.result()
        assert checkpoints(daemon)
        if contents != "old":
            path.write_text(f"{contents}\n" * 100)
        job.retry()
        gate.next()
        until(client, lambda: job.status().attempts == 2)  # The report may still be on its way.
        daemon.kill()  # The next attempt must not meet checkpoints of both versions.
        daemon.start()
        assert job.result() == {contents: 100}
        until(client, lambda: not files_of(daemon))
    assert (calls.read_text().split().count("0") == 1) == (contents == "old")


@pytest.mark.parametrize("end", ["cancel", "kill and cancel"])
def test_spill_files_go_with_their_job(start, gate, end):
    door = gate.door

    def mapper(n):
        if n == 99:
            yield from ((f"{n}.{i}", i) for i in range(300_000))  # Spills within the item.
            door.ring()
            time.sleep(600)
        yield from ((f"{n}.{i}", i) for i in range(2000))

    daemon = start(SMALL, "--workers=1")
    with daemon.connect() as client:
        job = client.map_reduce(range(100), mapper, combine=operator.add)
        gate.next()
        assert {it.relative_to(daemon.folder).parts[0] for it in files_of(daemon)} == {
            "blobs",
            "scratch",
        }
        if end != "cancel":
            client.pause()
            daemon.kill()
            (daemon.folder / "blobs/r0").touch()  # As if it had not been reported yet.
            daemon.start()
        assert job.cancel()
        until(client, lambda: not files_of(daemon))


@pytest.mark.parametrize("flags", [[], ["--table-memory=4M"]], ids=["in memory", "spilled"])
@pytest.mark.threads_only
def test_a_hot_key_holds_up_no_other_and_is_lazy_once_it_is_too_large(start, gate, flags):
    door, count, others = gate.door, 500_000, 640

    def mapper(n):
        yield "hot", n + 1000
        if n < others:
            yield n, n

    def reduce(key, values):
        if key != "hot":
            return door.ring()
        door.wait("hot")
        expected = range(1000, count + 1000)
        facts = [
            all(map(operator.eq, values, expected, strict=True)),
            len(values),
            values[-1],
            values[5:8],
        ]
        return isinstance(values, list), facts, values

    with start(*flags).connect() as client:
        job = client.map_reduce(range(count), mapper, reduce=reduce)
        hot = None
        for _ in range(others + 1):
            visitor = gate.next()
            hot = visitor if visitor.note else visitor.release() or hot
        hot.release()
        is_list, facts, values = job.result()["hot"]
    assert (is_list, facts) == (not flags, [True, count, count + 999, [1005, 1006, 1007]])
    assert values == list(range(1000, count + 1000))


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "shape",
    ["keys", "values", "hot key", "rare giants"]
    + [pytest.param(it, marks=pytest.mark.slow) for it in ("one item", "general", "lists")],
)
def test_more_than_the_memory_limit_passes_without_a_crash(start, shape):
    def keys(n):
        return ((f"{n}.{i}", 1) for i in range(4000 if shape == "keys" else 4_000_000))

    def dated(n):
        return (((datetime.date.fromordinal(n + 1), f"{i:50}"), 1) for i in range(1000))

    def values(n):
        for i in range(1000):
            size = 400 if shape != "rare giants" else 1 if i else 400_000
            yield 0 if shape == "hot key" else n * 1000 + i, {"text": "x" * size + str(i)}

    with start("--memory-limit=160M").connect() as client:
        if shape in ("keys", "one item"):
            items = range(1000 if shape == "keys" else 1)
            job, expected = client.map_reduce(items, keys, combine=operator.add), 4_000_000
        elif shape == "lists":
            grouping = client.map_reduce(range(200_000), lambda n: [(n % 2000, str(n % 10) * 1000)])
            job, expected = client.map(lambda pair: (pair[0], len(pair[1])), grouping), 200_000
        elif shape == "general":
            job, expected = client.map_reduce(range(900), dated, combine=operator.add), 900_000
        else:
            job = client.map_reduce(range(600), values, reduce=lambda _, them: sum(1 for _ in them))
            expected = 600_000
        assert sum(value for _, value in job) == expected
        assert job.status().attempts == 1


@pytest.mark.unsanitized
def test_buckets_may_be_finer_than_a_files_frames(start):
    def mapper(n):
        return (((n * 1000 + i) % 900_000, 1) for i in range(1000))

    with start("--table-memory=4M").connect() as client:
        counts = client.map_reduce(range(1200), mapper, combine=operator.add).result()
    assert counts == {key: 1 + (key < 300_000) for key in range(900_000)}


@pytest.mark.threads_only
def test_what_cannot_be_pickled_needs_no_checkpoint_but_cannot_spill(start):
    def mapper(n):
        time.sleep(0.001)
        yield 0, (it for it in [n])

    def total(key, values):
        return sum(map(next, values))

    with start("--checkpoint-interval=0.001").connect() as client:
        job = client.map_reduce(range(200), mapper, reduce=total)
        assert job.result() == {0: 19_900}
        assert "can have no checkpoint" in job.logs()
    with start("--table-memory=1").connect() as client:
        job = client.map_reduce(range(200), mapper, reduce=total)
        with pytest.raises(treadle.SerializationError, match="to spill it"):
            job.result()
