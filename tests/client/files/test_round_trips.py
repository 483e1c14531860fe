"""What is saved reads back equal; or the save fails, names the column and leaves no file."""

import asyncio
import collections
import csv
import dataclasses
import datetime
import enum
import json
import math
import operator
import os
import pathlib
import sys
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
from tests.harness import run
from treadle._files.output import Output, parquet
from treadle._files.output.batch import Batch

ENDINGS = [".jsonl", ".csv", ".parquet"]
NOON = datetime.datetime(2024, 2, 1, 12)


@dataclasses.dataclass
class Point:
    x: int
    label: str


class Colour(enum.Enum):
    RED = "red"


def zone(hours):
    return datetime.timezone(datetime.timedelta(hours=hours))


def write(path, rows, size=2):
    """Without a job, so that the rows are cut into batches at known places."""
    starts = range(0, len(rows), size)
    Output(path).write(lambda: (Batch.of_values(rows[at : at + size]) for at in starts))
    return path


def column(values):
    return [{"v": value} for value in values]


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def json_rows(path):
    return list(map(strict_json, path.read_bytes().splitlines()))


def csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read(client, source):
    return client.map(lambda row: row, source).result()


def same(found, value):
    """Equal, but for NaN, and for a map, which Arrow gives as a list of pairs."""
    if isinstance(value, dict):
        found = dict(found)
        return found.keys() == value.keys() and all(same(found[k], value[k]) for k in value)
    if isinstance(value, list | tuple):
        return len(found) == len(value) and all(map(same, found, value, strict=True))
    if isinstance(value, float) and math.isnan(value):
        return math.isnan(found)
    return found == value and isinstance(found, bool) == isinstance(value, bool)


TEXTS = st.text('ab ,;|"\t\r\n\\é\0😀\ufeff\u2028', max_size=4)
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=5,
)
MOMENTS = st.datetimes(datetime.datetime(2, 1, 1), datetime.datetime(9998, 1, 1))
ARROW_SCALARS = [
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 2**64 - 1),
    st.floats() | st.integers(-(2**53), 2**53),
    st.decimals(-(10**20), 10**20, places=3) | st.decimals(0, 1, places=25) | st.integers(-9, 9),
    TEXTS,
    st.binary(max_size=3),
    st.uuids(),
    st.dates(),
    st.times(),
    MOMENTS,
    st.builds(lambda at, hours: at.replace(tzinfo=zone(hours)), MOMENTS, st.integers(-2, 2)),
    st.timedeltas(datetime.timedelta(-9999), datetime.timedelta(9999)),
]


def containers_of(members):
    members = st.none() | members
    keyed = [st.dictionaries(keys, members, max_size=3) for keys in (TEXTS, st.integers(0, 3))]
    pairs = [each.map(lambda it: list(it.items())) for each in keyed]
    record = st.fixed_dictionaries({"a": members, "b": TEXTS})
    return st.sampled_from([st.lists(members, max_size=3), record, *keyed, *pairs])


@settings(max_examples=100)
@given(
    st.lists(st.dictionaries(TEXTS, JSON_VALUES, min_size=1, max_size=3), min_size=1, max_size=5)
)
def test_any_json_reads_back_from_json_lines(folder, rows):
    assert same(json_rows(write(folder / "a.jsonl", rows)), rows)


@settings(max_examples=100)
@given(st.data())
def test_any_table_reads_back_from_csv(client, folder, data):
    kinds = {
        str: TEXTS.filter(lambda it: it.lstrip(" ")[:1] not in ("\t", "\r")) | st.just("a"),
        int: st.integers(),
        float: st.floats(),
        bool: st.booleans(),
        Decimal: st.decimals(allow_nan=False, allow_infinity=False),
        datetime.date: st.dates(),
        datetime.datetime: MOMENTS,
    }
    kind = st.just(str) | st.sampled_from(list(kinds))
    types = dict(zip("abc", data.draw(st.lists(kind, min_size=1, max_size=3)), strict=False))
    row = st.fixed_dictionaries({name: st.none() | kinds[it] for name, it in types.items()})
    rows = data.draw(st.lists(row, min_size=1, max_size=5))
    typed = {name: it for name, it in types.items() if it is not str}
    found = read(client, treadle.csv(write(folder / "a.csv", rows), types=typed, header=True))
    assert same(found, [{k: v if k in typed else v or "" for k, v in it.items()} for it in rows])


@settings(max_examples=200)
@given(st.data())
def test_any_column_of_one_type_reads_back_from_parquet(folder, monkeypatch, data):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 2)
    values = data.draw(
        st.recursive(
            st.sampled_from(ARROW_SCALARS), lambda inner: inner.flatmap(containers_of), max_leaves=2
        )
    )
    rows = column(data.draw(st.lists(st.none() | values, min_size=1, max_size=5)))
    assert same(pq.read_table(write(folder / "a.parquet", rows)).to_pylist(), rows)


@settings(max_examples=150)
@given(st.lists(st.one_of(*ARROW_SCALARS, st.integers()), min_size=2, max_size=3), st.booleans())
def test_a_mixed_column_reads_back_from_parquet_or_is_refused(folder, values, is_nested):
    rows = column([[value] for value in values] if is_nested else values)
    (path := folder / "a.parquet").unlink(missing_ok=True)
    try:
        outcome = pq.read_table(write(path, rows, size=1)).to_pylist()
    except treadle.SerializationError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert ("the column 'v'" in outcome, os.listdir(folder)) == (True, [])
    else:
        assert same(outcome, rows)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.arange(2000), list(range(2000))),
        (np.arange(4.0).reshape(2, 2), [[0, 1], [2, 3]]),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
        (np.array([(1, "a")], dtype="i4,U1"), [{"f0": 1, "f1": "a"}]),
        ([np.uint64(2**64 - 1), 1], [2**64 - 1, 1]),
        (pa.table({"n": range(2000)}), [{"n": n} for n in range(2000)]),
        (Point(1, "a"), {"x": 1, "label": "a"}),
        ([pathlib.Path("a/b"), Colour.RED], ["a/b", "red"]),
        (collections.deque(range(2)), [0, 1]),
        ({"b", "a"}, ["a", "b"]),
    ],
    ids=lambda it: type(it).__name__,
)
def test_every_output_has_all_of_a_value(client, folder, value, expected):
    job = client.map(lambda it: it, [value])
    assert json_rows(job.save(folder / "a.jsonl")) == [{"value": expected}]
    assert strict_json(csv_rows(job.save(folder / "a.csv"))[0]["value"]) == expected
    assert pq.read_table(job.save(folder / "a.parquet")).to_pylist() == [{"value": expected}]
    assert job.to_arrow().to_pylist() == [{"value": expected}]


def nested_in_itself():
    loop = []
    loop += [loop, loop]
    return loop


@pytest.mark.parametrize(
    ("values", "endings", "cause"),
    [
        ([object()], ENDINGS, "no output has a form for the type object"),
        ([nested_in_itself()], ENDINGS, "contains itself"),
        ([np.datetime64("20000-01-01")], ENDINGS, "out of the range"),
        ([1.0, math.nan], [".jsonl"], "no form for nan"),
        ([np.array([-math.inf])], [".jsonl", ".csv"], "no form for -inf"),
        ([b"a"], [".jsonl", ".csv"], "bytes"),
        ([datetime.timedelta(1)], [".jsonl"], "timedelta"),
        (["\udcc3\udca9"], [".csv", ".parquet"], "surrogates"),
        (["\ud83d\ude00"], [".jsonl"], "as one character"),
        ([0.5, 0.5, 2**53 + 1], [".parquet"], "9007199254740993"),
        ([0.5, 0.5, Decimal("0.1")], [".parquet"], "mixes Decimal and float"),
        (["a", b"a"], [".parquet"], "mixes bytes and str"),
        ([-1, 2**63], [".parquet"], "64 bits"),
        ([datetime.time(1, tzinfo=zone(1))], [".parquet"], "with a zone"),
        ([np.datetime64(1, "ns"), datetime.datetime.max], [".parquet"], "nanoseconds"),
    ],
)
def test_a_value_that_would_not_read_back_is_refused(folder, values, endings, cause):
    for ending in endings:
        with pytest.raises(treadle.SerializationError, match=f"the column 'v'.*{cause}"):
            write(folder / f"a{ending}", [{"n": 1, "v": value} for value in values])
        assert os.listdir(folder) == []


def test_parquet_columns_are_saved_as_they_were_read(client, folder):
    table = pa.table(
        {
            "counts": pa.array([[("a", 1), ("b", 2)], [], None], pa.map_(pa.string(), pa.int64())),
            "names": pa.array([[(1, "a")], None, [(2, None)]], pa.map_(pa.int64(), pa.string())),
            "big": pa.array([1, None, 2**64 - 1], pa.uint64()),
            "end": pa.array([datetime.datetime(9999, 12, 31), None, NOON]),
        }
    )
    pq.write_table(table, folder / "in.parquet")
    job = client.map(lambda row: row, treadle.parquet(folder / "in.parquet"))
    assert pq.read_table(job.save(folder / "out.parquet")).to_pylist() == table.to_pylist()
    assert job.to_arrow().equals(table)


class Stamp(datetime.datetime):
    """Like pandas' Timestamp."""

    nanosecond = 789


@pytest.mark.parametrize(
    "moment",
    [
        np.datetime64("1969-12-31T23:59:59.123456789"),
        pa.scalar(-876543211, pa.timestamp("ns")),
        Stamp(1969, 12, 31, 23, 59, 59, 123456),
    ],
    ids=lambda it: type(it).__name__,
)
def test_nanoseconds_are_kept(folder, moment):
    rows = column([datetime.datetime(1970, 1, 1), None, moment])
    text = "1969-12-31T23:59:59.123456789"
    assert json_rows(write(folder / "a.jsonl", rows))[2] == {"v": text}
    assert csv_rows(write(folder / "a.csv", rows))[2] == {"v": text}
    saved = pq.read_table(write(folder / "a.parquet", rows))["v"]
    assert saved.combine_chunks().equals(pa.array([0, None, -876543211], pa.timestamp("ns")))


def test_nanoseconds_are_kept_in_arrays_durations_and_zones(folder):
    kinds = [pa.timestamp("ns", "+02:00"), pa.duration("ns"), pa.time64("ns")]
    row = {str(number): pa.scalar(1001, kind) for number, kind in enumerate(kinds)}
    saved = pq.read_table(write(folder / "a.parquet", [row]))
    assert {name: saved[name][0] for name in row} == row
    row["3"] = np.array([1], "datetime64[ns]")
    assert list(csv_rows(write(folder / "a.csv", [row]))[0].values()) == [
        "1970-01-01T02:00:00.000001001+02:00",
        "0:00:00.000001001",
        "00:00:00.000001001",
        '["1970-01-01T00:00:00.000000001"]',
    ]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([np.ones(2, "f4"), None, np.ones(0, "f4")], pa.list_(pa.float32())),
        ([np.int8(1), None, np.int8(2)], pa.int8()),
        ([np.float32(0.5), 0.1], pa.float64()),
        ([{"a": 1}, {"a": 2}, {"b": 3}], pa.map_(pa.string(), pa.int64())),
        ([{"a": 1}, {"a": 2, "b": "x"}], pa.struct({"a": pa.int64(), "b": pa.string()})),
        ([[(1, 2)], [], [(1, 2), (1, 3)]], pa.list_(pa.list_(pa.int64()))),
        ([NOON.replace(tzinfo=zone(hours)) for hours in (1, 1, 2)], pa.timestamp("us", "UTC")),
        ([[uuid.UUID(int=1)]], pa.list_(pa.uuid())),
    ],
)
def test_a_columns_type_is_found_from_all_its_values(client, values, kind):
    assert client.map(lambda it: {"v": it}, values).to_arrow()["v"].type == kind


def test_keys_that_json_would_merge_stay_apart(folder):
    rows = column([{1: "a", "1": "b"}])
    assert json_rows(write(folder / "a.jsonl", rows)) == column([[[1, "a"], ["1", "b"]]])


def test_no_csv_row_is_taken_for_a_blank_one_or_for_the_header(client, folder):
    job = client.map(lambda it: {"a": it, "b": it}, [1, None, 2])
    source = treadle.csv(job.save(folder / "a.csv"), types={"a": int, "b": int})
    assert read(client, source) == job.result()
    for pair in [("", ""), (" ", " "), ("key", "value")]:
        job = client.map_reduce([pair], lambda it: [it], combine=max)
        found = read(client, treadle.csv(job.save(folder / "b.csv")))
        assert found == [{"key": pair[0], "value": pair[1]}]


@pytest.mark.parametrize("value", ["a,b", (1, 2), ["a", "b"], {1, 2}, [("a", 1)], math.pi])
def test_each_layout_of_a_mapreduces_values(client, folder, value):
    job = client.map_reduce(range(3), lambda n: [(n, value)], combine=operator.or_)
    plain = json.loads(json.dumps(value, default=sorted))
    assert [row["value"] for row in json_rows(job.save(folder / "a.jsonl"))] == [plain] * 3
    assert same(pq.read_table(job.save(folder / "a.parquet"))["value"].to_pylist(), [plain] * 3)
    cells = [row["value"] for row in csv_rows(job.save(folder / "a.csv"))]
    assert (cells if isinstance(value, str) else list(map(json.loads, cells))) == [plain] * 3


def test_the_command_prints_all_of_a_value_or_names_its_column(client):
    def printed(job, *options):
        return run("treadle", "result", job.id, "--address", client.address, *options)

    job = client.map(lambda n: {"numbers": np.arange(n), "price": Decimal("1.10")}, [2000])
    row = {"numbers": list(range(2000)), "price": "1.10"}
    assert strict_json(printed(job, "--json").stdout) == [row]
    assert json.dumps(row) in printed(job).stdout
    assert strict_json(printed(client.submit(np.arange, 2000)).stdout) == row["numbers"]
    assert printed(client.submit(np.array, [1, math.nan])).stdout == "[1.0, NaN]\n"
    for odd in (object(), math.nan, b"a"):
        refused = printed(client.map(lambda it: {"odd": it}, [odd]), "--json")
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "the column 'odd'" in refused.stderr


def test_the_command_ranks_numbers_of_any_type(client):
    pairs = [("a", Decimal(1)), ("b", math.nan), ("c", 2), ("d", Decimal(3))]
    job = client.map_reduce(pairs, lambda it: [it], combine=max)
    done = run("treadle", "result", job.id, "--address", client.address, "--top", 3)
    assert done.stdout.split() == ["KEY", "VALUE", "d", "3", "c", "2", "a", "1"]


def test_a_worker_can_write_each_format(client, folder):
    def save(path):
        from treadle._files.output import Output
        from treadle._files.output.batch import Batch

        Output(path).write(lambda: (Batch.of_values([n]) for n in range(2)))

    paths = [folder / f"a{ending}" for ending in ENDINGS]
    client.map(save, paths).result()
    assert (
        json_rows(paths[0]) == pq.read_table(paths[2]).to_pylist() == [{"value": 0}, {"value": 1}]
    )
    assert csv_rows(paths[1]) == [{"value": "0"}, {"value": "1"}]
    script = (
        "import sys, treadle._files.output.csv, treadle._files.output.jsonl; print(*sys.modules)"
    )
    modules = run(sys.executable, "-c", script, check=True).stdout.split()
    assert not {"grpc", "google.protobuf", "treadle.v1", "numpy", "pyarrow"} & set(modules)


def test_an_asyncio_save_has_a_timeout(client, folder, gate):
    async def main():
        async with treadle.aio.connect(client.address) as other:
            job = await other.map(gate.door.wait, [1])
            with pytest.raises(ValueError, match="must end in"):
                await job.save(folder / "a.txt")
            with pytest.raises(TimeoutError, match="has not finished"):
                await job.save(folder / "a.jsonl", timeout=0.05)
            assert not (folder / "a.jsonl").exists()
            (await asyncio.to_thread(gate.next)).release()
            return await job.save(folder / "a.jsonl", timeout=100, progress=True)

    assert len(json_rows(asyncio.run(main()))) == 1
