"""A store of each earlier format opens whole."""

import dataclasses
import datetime
import itertools
import shutil
import signal
import sqlite3
import sys
import types
from contextlib import closing, suppress
from decimal import Decimal

import pytest

from tests.harness import ROOT, Daemon

STORES = ROOT / "tests/stores"


def restore(name, data):
    data.mkdir()
    with closing(sqlite3.connect(data / "treadle.db")) as db:
        db.executescript((STORES / f"{name}.sql").read_text())
    if (STORES / name).is_dir():
        shutil.copytree(STORES / name, data / "blobs")


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_an_earlier_store_keeps_its_results_queues_and_backlog(start, folder, name):
    restore(name, folder / "data0")
    with start("--retention=1e10").connect() as client:
        jobs = {status.name: client.job(status.id) for status in client.statuses()}
        assert next(client.results("reports")) == jobs["done"]
        assert (jobs["done"].result(), jobs["done"].status().meta) == (1024, {"n": 1})
        assert jobs["counted"].result() == {"a": 3, "b": 1}
        assert jobs["printed"].logs() == "hello\n"
        for _ in range(2):
            with pytest.raises(ValueError, match="invalid literal"):
                jobs["failed"].result()
            jobs["failed"].retry()
        assert jobs["queued"].status().state == "queued"
        client.resume("held")
        assert jobs["queued"].result() == [1, 2]


FORMAT_3_VALUES = {
    "call": Decimal(15),
    "map": [10, 11, 14, 19],
    "words": {"é": 3, "b": 2},
    "tuples": {(0, "a"): 1.0, (1, "a"): 1.0},
    "lists": {0: ["0", "2"], 1: ["1", "3"]},
    "dates": {
        datetime.date(2026, 1, 1): {0, 2},
        datetime.date(2026, 1, 2): {1, 3},
        (0, 0): {0, 2},
        (1, 0): {1, 3},
    },
    "module": [3, 6],
    "put": 6,
    "blob": dict.fromkeys(range(9000), 1),
}


@dataclasses.dataclass(frozen=True)
class Shop:
    """Stands for the shipped module's class, for the keys of one result."""

    name: str


def test_format_3_keeps_every_kind_of_job_finished_queued_or_begun(start, folder, monkeypatch):
    restore("format-3", folder / "data0")
    monkeypatch.setitem(sys.modules, "shipped", types.SimpleNamespace(Shop=Shop))
    with start("--retention=1e10").connect() as client:
        jobs = {status.name: client.job(status.id) for status in client.statuses()}
        assert jobs["queued call"].status().state == "queued"
        client.resume("held")
        for state in ("finished", "queued"):
            values = {name: jobs[f"{state} {name}"].result() for name in FORMAT_3_VALUES}
            assert values == FORMAT_3_VALUES
            by_shop = jobs[f"{state} module keys"].result()
            assert {shop.name: total for shop, total in by_shop.items()} == {"s0": 2, "s1": 4}
        assert sorted(jobs["queued chain"].result()) == ["bb", "ééé"]
        # It was killed after some checkpoints.
        assert jobs["begun"].result() == {"é0": 6, "é1": 9}
        assert next(client.results("kept")) == jobs["finished call"]


def read_a_copy(data, query):
    """Opening the store itself would recover its log, which is the next daemon's work."""
    copy = data.with_name("copy")
    shutil.copytree(data, copy, ignore=shutil.ignore_patterns("*.sock", "*.reserve", "blobs"))
    with closing(sqlite3.connect(copy / "treadle.db")) as db:
        values = [value for (value,) in db.execute(query)]
    shutil.rmtree(copy)
    return values


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_a_kill_at_any_write_of_a_migration_loses_nothing(start, folder, stride):
    original = folder / "original"
    restore("format-3", original)
    with closing(sqlite3.connect(original / "treadle.db")) as db:
        db.executescript("""
            UPDATE jobs SET inbox = NULL, deliveries = 1 WHERE id <= 3;  -- Acknowledged.
            UPDATE jobs SET held_until = 0, deliveries = 1 WHERE id = 4;  -- With a consumer.
            INSERT INTO paused_queues VALUES ('begun');
        """)
    names = read_a_copy(original, "SELECT name FROM jobs ORDER BY id")
    acknowledged, unacknowledged = names[:3], names[3:10]

    formats_left = set()
    for number, write in enumerate(itertools.count(1, stride)):
        data = shutil.copytree(original, folder / f"data{number}")
        env = {"FAULTS_KILL_AT": str(write)}
        doomed = Daemon(data, "--retention=1e10", program="treadled-faulty", env=env)
        with suppress(RuntimeError):
            doomed.start().stop()  # As it stops, it copies its log into the database.
        if doomed.process.returncode == 0:
            break
        assert doomed.process.returncode == -signal.SIGKILL, doomed.log
        formats_left.update(read_a_copy(data, "PRAGMA user_version"))

        daemon = start("--retention=1e10")
        with daemon.connect() as client:
            jobs = {status.name: client.job(status.id) for status in client.statuses()}
            assert sorted(jobs) == sorted(names)
            for name, value in FORMAT_3_VALUES.items():
                assert jobs[f"finished {name}"].result() == value
                assert jobs[f"queued {name}"].status().state == "queued"
            removable = "SELECT name FROM jobs WHERE disposable NOT NULL ORDER BY id"
            assert read_a_copy(data, removable) == acknowledged
            taken = {job: job.ack() for job in client.results("kept", timeout=0)}
            assert taken == {jobs[name]: True for name in unacknowledged}
        assert daemon.stop() == 0
        assert read_a_copy(data, "PRAGMA integrity_check") == ["ok"]
    assert formats_left == {3, 4}
