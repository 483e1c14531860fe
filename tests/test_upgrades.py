"""A store of each earlier format opens whole."""

import sqlite3
from contextlib import closing

import pytest

from tests.harness import ROOT


@pytest.mark.parametrize("dump", sorted((ROOT / "tests/stores").iterdir()), ids=lambda it: it.stem)
def test_an_earlier_store_keeps_its_results_queues_and_backlog(start, folder, dump):
    (folder / "data0").mkdir()
    with closing(sqlite3.connect(folder / "data0/treadle.db")) as db:
        db.executescript(dump.read_text())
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
