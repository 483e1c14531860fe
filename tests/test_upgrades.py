"""A store of each earlier format opens whole."""

import dataclasses
import datetime
import shutil
import sqlite3
import sys
import types
from contextlib import closing
from decimal import Decimal

import pytest

from tests.harness import ROOT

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
