"""Parquet's values that Arrow alone would lose on their way to Python."""

import copy
import datetime
import json
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treadle
from treadle._nanoseconds import with_nanoseconds

EPOCH = datetime.datetime(1970, 1, 1)
NANOSECONDS = 1_700_000_000_123_456_789


@pytest.fixture
def read(client, folder):
    def read(table, columns=None, **options):
        pq.write_table(table, folder / "a.parquet", **options)
        return client.map(dict, treadle.parquet(folder, columns=columns)).result()

    return read


def test_int96_times_have_their_true_years_and_digits(read):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1, 0, 0, 0, 1), EPOCH, None]
    table = pa.table({"at": times, "in": [{"n": 5, "all": [it]} for it in times]})
    assert read(table, use_deprecated_int96_timestamps=True) == table.to_pylist()
    table = pa.table({"at": pa.array([NANOSECONDS, -1], pa.timestamp("ns"))})
    assert [str(row["at"]) for row in read(table, use_deprecated_int96_timestamps=True)] == [
        "2023-11-14 22:13:20.123456789",
        "1969-12-31 23:59:59.999999999",
    ]


@pytest.mark.parametrize(
    ("kind", "count", "text"),
    [
        (pa.timestamp("ns"), NANOSECONDS, "2023-11-14 22:13:20.123456789"),
        (pa.timestamp("ns"), -999, "1969-12-31 23:59:59.999999001"),
        (pa.timestamp("ns", "+01:00"), 1, "1970-01-01 01:00:00.000000001+01:00"),
        (pa.time64("ns"), 1_000_000_001, "00:00:01.000000001"),
        (pa.duration("ns"), 1_000_000_001, "0:00:01.000000001"),
    ],
)
@pytest.mark.threads_only
def test_nanoseconds_are_kept_at_any_depth(read, kind, count, text):
    nested = pa.struct({"list": pa.list_(kind), "map": pa.map_(pa.string(), kind)})
    deep = [{"list": [count, None], "map": [("k", count)]}, None, {"list": [], "map": None}]
    table = pa.table({"flat": pa.array([count, 1000, None], kind), "deep": pa.array(deep, nested)})
    first, second, third = read(table)
    exact, plain = first["flat"], pa.scalar(1000, kind).as_py()
    for from_pandas in ("to_pydatetime", "to_pytimedelta"):
        plain = getattr(plain, from_pandas, lambda it=plain: it)()
    assert str(exact) == text
    assert isinstance(exact, type(plain))
    assert first["deep"] == {"list": [exact, None], "map": [("k", exact)]}
    assert repr(second) == repr({"flat": plain, "deep": None})
    assert third == {"flat": None, "deep": {"list": [], "map": None}}
    assert read(table.slice(1)) == [second, third]


def test_times_a_nanosecond_apart_are_different_keys(client, folder):
    times = pa.array([0, 1, 1, 2, 1000], pa.timestamp("ns"))
    pq.write_table(pa.table({"at": times}), folder / "a")
    job = client.map_reduce(
        treadle.parquet(folder), lambda row: [(row["at"], 1)], reduce=lambda _, ones: sum(ones)
    )
    assert [count for _, count in sorted(job.result().items())] == [1, 2, 1, 1]


@given(st.integers(-3000, 3000), st.integers(-3000, 3000))
def test_nanoseconds_count_in_comparisons_and_sums(a, b):
    def span(count):
        return with_nanoseconds(datetime.timedelta(), count)

    first, second = with_nanoseconds(EPOCH, a), with_nanoseconds(EPOCH, b)
    assert (first < second, first == second, first >= second) == (a < b, a == b, a >= b)
    assert len({first, second}) == len({a, b})
    assert first - second == span(a - b) == -span(b - a)
    assert span(b) + first == with_nanoseconds(EPOCH, a + b)
    assert first + span(1000 * b) == with_nanoseconds(EPOCH, a + 1000 * b)
    assert abs(span(a)) * 3 == span(3 * abs(a))
    assert span(a).total_seconds() == pytest.approx(a / 1e9, abs=1e-15)
    assert pickle.loads(pickle.dumps(first)) == copy.deepcopy(first) == first
    assert first.replace(tzinfo=datetime.UTC).astimezone(datetime.UTC).replace(tzinfo=None) == first
    assert first.replace(microsecond=0).isoformat() == first.isoformat(timespec="seconds")


def test_an_index_that_pandas_keeps_in_the_metadata_is_a_column(read):
    def indexed(name, stop):
        index = {"kind": "range", "name": name, "start": 101, "stop": stop, "step": 1}
        metadata = {"pandas": json.dumps({"index_columns": [index], "columns": []})}
        return pa.table({"v": list("abc")}, metadata=metadata)

    rows = [{"v": "a", "id": 101}, {"v": "b", "id": 102}, {"v": "c", "id": 103}]
    assert read(indexed("id", 104), row_group_size=2) == rows
    assert read(indexed("id", 104), ["id"]) == [{"id": 101}, {"id": 102}, {"id": 103}]
    for table in (indexed(None, 104), indexed("id", 200), indexed("v", 104)):
        assert read(table) == table.to_pylist()
