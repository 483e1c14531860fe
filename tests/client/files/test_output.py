"""A result as a file, as an Arrow table, or as its largest values."""

import asyncio
import csv
import datetime
import json
import operator
import os
from collections import namedtuple

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
from treadle._backends.batches import BatchDecoder

ENDINGS = [".jsonl", ".csv", ".parquet"]


def rows_in(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def as_in(path, rows):
    """CSV has only text."""
    if path.suffix != ".csv":
        return rows
    return [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows]


def pairs(client, items, **options):
    return client.options(**options).map_reduce(items, lambda pair: [pair], combine=operator.add)


@pytest.mark.parametrize("ending", ENDINGS)
def test_tuple_keys_become_columns(client, folder, ending):
    path = folder / f"out{ending}"
    job = client.options(output=path).map_reduce(
        range(200_000), lambda n: [((f"é{n % 150_000}", n % 2), 0.5)], combine=operator.add
    )
    assert job.result() == path
    expected = [
        {"key_0": f"é{n}", "key_1": n % 2, "value": 1.0 if n < 50_000 else 0.5}
        for n in range(150_000)
    ]
    by_key = operator.itemgetter("key_0")
    assert sorted(rows_in(path), key=by_key) == sorted(as_in(path, expected), key=by_key)
    assert sorted(job.to_arrow().to_pylist(), key=by_key) == sorted(expected, key=by_key)
    assert os.listdir(folder) == [path.name]


@settings(max_examples=60)
@given(
    st.sets(
        st.text('a ",\r\n\\é\0😀', min_size=1).filter(lambda it: it.lstrip(" ")[:1] != "\r"),
        min_size=1,
    )
)
def test_any_text_comes_back(client, folder, keys):
    job = pairs(client, [(key, 1) for key in keys])
    for ending in ENDINGS:
        assert {row["key"] for row in rows_in(job.save(folder / f"out{ending}"))} == keys


def test_no_csv_cell_is_a_formula(client, folder):
    risky = ["=1+1", "+a", "-a", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1", "-1+1"]
    harmless = ["-5", "+1.5e3", "a=b", "007"]
    for text in risky + harmless:
        cell = f"'{text}" if text in risky else text
        by_column = pairs(client, [((text, "x"), -1), (("y", text), -2)]).save(folder / "a.csv")
        assert sorted(rows_in(by_column), key=lambda row: row["value"]) == [
            {"key_0": cell, "key_1": "x", "value": "-1"},
            {"key_0": "y", "key_1": cell, "value": "-2"},
        ]
        by_row = client.map(lambda it: {it: it}, [text]).save(folder / "b.csv")
        assert rows_in(by_row) == [{cell: cell}]


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_columns_and_types_that_turn_up_late_are_kept(client, folder, ending):
    def row(n):
        return {"n": n, "late": None} if n < 299_999 else {"n": 0.5, "late": "x", "new": True}

    path = client.options(output=folder / f"out{ending}").map(row, range(300_000)).result()
    rows = rows_in(path)
    assert len(rows) == 300_000
    first, last = {"n": 0, "late": None, "new": None}, {"n": 0.5, "late": "x", "new": True}
    assert [rows[0], rows[-1]] == as_in(path, [first, last])


def test_other_keys_and_values(client, folder):
    day, Point = datetime.date(2024, 2, 1), namedtuple("Point", "x y")
    job = client.map_reduce([(day, {1}), (("a", 1), {"b": 2})], lambda pair: [pair])
    assert sorted(rows_in(job.save(folder / "a.jsonl")), key=len) == [
        {"key": "2024-02-01", "value": [[1]]},
        {"key_0": "a", "key_1": 1, "value": [{"b": 2}]},
    ]
    assert {row["value"] for row in rows_in(job.save(folder / "a.csv"))} == {"[[1]]", '[{"b":2}]'}
    points = client.options(on_error="return").map(lambda x: Point(x, 1 / x), [1, 0])
    assert rows_in(points.save(folder / "b.jsonl")) == [
        {"x": 1, "y": 1.0},
        {"error": "ZeroDivisionError('division by zero')"},
    ]


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_empty_result_is_an_empty_table(client, folder, ending):
    assert rows_in(pairs(client, [], output=folder / f"a{ending}").result()) == []
    assert rows_in(client.map(abs, []).save(folder / f"b{ending}")) == []


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failure_or_a_timeout_leaves_the_old_file(client, folder, gate, ending):
    (folder / "out").mkdir()
    (path := folder / "out" / f"a{ending}").write_text("old")
    with pytest.raises(ZeroDivisionError):
        client.options(output=path).map(lambda n: 1 / (n - 50_000), range(50_001)).result()
    slow = client.options(output=path).map(gate.door.wait, [1])
    with pytest.raises(TimeoutError):
        slow.result(timeout=0.05)
    assert [it.read_text() for it in path.parent.iterdir()] == ["old"]
    gate.next().release()
    path.chmod(0o600)
    assert len(rows_in(slow.result())) == 1
    assert path.stat().st_mode & 0o777 == 0o600


def test_what_cannot_be_written_is_named_and_the_result_stays(client, folder):
    job = client.map(lambda it: it, [1, "a", 1j])
    with pytest.raises(treadle.SerializationError, match="no form for a complex"):
        job.save(folder / "a.jsonl")
    with pytest.raises(treadle.SerializationError, match="a column needs one type"):
        job.save(folder / "a.parquet")
    assert (job.result(), os.listdir(folder)) == ([1, "a", 1j], [])


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: [it], lambda it: {"at": it, "n": 1}])
def test_no_time_is_forced_into_another_kind(client, wrap):
    naive = datetime.datetime(2020, 1, 1, 5)
    for values in ([naive.date(), naive], [naive.date(), 5], [naive, naive.astimezone()]):
        job = client.map_reduce([0], lambda _, all=values: [(0, wrap(it)) for it in all])
        with pytest.raises(treadle.SerializationError, match="a column needs one type"):
            job.to_arrow()
    job = client.map_reduce([naive, None], lambda it: [(0, wrap(it))])
    assert job.to_arrow()["value"].to_pylist() == [[wrap(naive), wrap(None)]]


def test_a_bad_output_is_refused_before_there_is_a_job(client, folder, queue):
    view = client.options(queue=queue)
    with pytest.raises(ValueError, match=r"must end in \.csv"):
        view.options(output=folder / "a.xlsx").map(abs, [1])
    with pytest.raises(FileNotFoundError, match="nowhere"):
        view.options(output=folder / "nowhere/a.csv").map(abs, [1])
    with pytest.raises(ValueError, match="a call has one value"):
        view.options(output=folder / "a.csv").submit(abs, 1)
    assert not client.jobs(queue=queue)


def test_a_rerun_in_mid_write_doubles_no_row(start, folder, gate, monkeypatch):
    door = gate.door

    def reduce(key, values):
        if key == 7 and treadle.current().attempt == 1:
            door.wait()
        return len(values)

    daemon = start()
    with daemon.connect() as client:
        job = client.map_reduce(range(150_000), lambda n: [(n, n)], reduce=reduce)
        gate.next()
        tabulate, kills = BatchDecoder.rows, [daemon]

        def kill_once(*arguments):
            if kills:
                kills.pop().kill()
                daemon.start()
            return tabulate(*arguments)

        monkeypatch.setattr(BatchDecoder, "rows", kill_once)
        keys = [row["key"] for row in rows_in(job.save(folder / "a.jsonl"))]
    assert sorted(keys) == list(range(150_000))


def test_top(client):
    job = pairs(client, [(n % 100_000, n) for n in range(100_003)])
    assert job.top(2) == [(2, 100_004), (1, 100_002)]
    assert job.top(1, key=operator.neg) == [(3, 3)]
    assert client.map(abs, [1, -5, 3]).top(2) == [5, 3]


def test_nan_is_the_least_of_the_top_values(client):
    job = client.map(float, ["1", "nan", "3", "2", "5", "nan", "4"])
    assert job.top(2) == [5, 4]
    assert repr(job.top(6)) == "[5.0, 4.0, 3.0, 2.0, 1.0, nan]"


def test_asyncio_has_all_that_and_chains(client, folder):
    async def main():
        async with treadle.aio.connect(client.address) as other:
            first = await other.map(abs, [-1, -2])
            view = other.options(output=str(folder / "a.csv"))
            job = await view.map_reduce(first, lambda n: [("k", n)], combine=max)
            saved = await job.save(folder / "b.jsonl")
            return await job, rows_in(saved), await job.top(1), (await job.to_arrow()).to_pylist()

    row = {"key": "k", "value": 2}
    assert asyncio.run(main()) == (str(folder / "a.csv"), [row], [("k", 2)], [row])
    assert (folder / "a.csv").read_bytes() == b"key,value\r\nk,2\r\n"
