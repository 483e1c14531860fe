"""What real pandas writes is read with its values, and its values are saved whole."""

import datetime
import json
import time

import numpy as np
import pandas as pd
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import treadle
from tests.harness import ROOT
from treadle._files.output import Output
from treadle._files.output.batch import Batch

FRAME = pd.DataFrame(
    {
        "big": pd.array([2**60 + 1, None, -1], "Int64"),
        "real": [0.1, np.nan, -2.0],
        "truth": pd.array([True, None, False]),
        "text": ["007", None, 'a,"b"\n'],
        "kind": pd.Categorical(["x", None, "x"]),
        "at": pd.to_datetime(["2024-01-01 00:00:00.123456789", None, "1969-12-31 23:59:59.5"]),
    }
)


def read(client, source):
    return client.map(lambda row: row, source).result()


def save(path, values):
    """Without a job, since the engine has no pandas."""
    Output(path).write(lambda: (Batch.of_values([value]) for value in values))
    return path


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.RangeIndex(101, 104, name="id"),
        pd.Index([7, 5, 9], name="id"),
        pd.date_range("2024-10-27", periods=3, freq="h", tz="Europe/Oslo", name="hour"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["shop", "day"]),
    ],
    ids=lambda it: type(it).__name__,
)
def test_a_frame_goes_through_parquet_and_a_job_unchanged(client, folder, index):
    frame = FRAME.set_axis(index).assign(took=pd.to_timedelta([1, None, -(10**15)]))
    frame.to_parquet(folder / "in.parquet")
    job = client.map(lambda row: row, treadle.parquet(folder / "in.parquet"))
    expected = pyarrow.Table.from_pandas(frame.reset_index(drop=index.names == [None]))
    found = pq.read_table(job.save(folder / "out.parquet"))
    assert found.select(expected.column_names).cast(expected.schema).equals(expected)
    assert found.num_columns == expected.num_columns


def test_a_frames_csv_is_read_with_its_values(client, folder):
    FRAME.assign(gaps=[1, None, 3]).rename_axis("n").to_csv(folder / "in.csv.gz")
    types = {"big": int, "gaps": int, "real": float, "truth": bool, "at": datetime.datetime}
    first, second, third = read(client, treadle.csv(folder / "in.csv.gz", types=types))
    assert first.pop("at").isoformat() == "2024-01-01T00:00:00.123456789"
    assert list(first.values()) == ["0", 2**60 + 1, 0.1, True, "007", "x", 1]
    assert list(second.values()) == ["1", None, None, None, "", "", None, None]
    assert third["text"] == FRAME["text"][2]


def test_a_partitioned_table_holds_what_it_does_for_arrow(client, folder):
    frame = pd.DataFrame({"city": ["a b/c", None, "é=1", "é=1"], "n": range(4)})
    frame.to_parquet(folder / "table", partition_cols=["city"])
    (folder / "table/_temporary/0").mkdir(parents=True)
    frame.to_parquet(folder / "table/_temporary/0/part-0.parquet")
    for name in ("_SUCCESS", "_committed_1", ".part-0.parquet.crc"):
        (folder / "table" / name).write_text("{}")
    rows = pyarrow.dataset.dataset(folder / "table", partitioning="hive").to_table().to_pylist()
    assert len(rows) == 4
    assert read(client, treadle.parquet(folder / "table")) == rows


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pd.DataFrame({"n": range(2000)}), [{"n": n} for n in range(2000)]),
        (FRAME[1:2].reset_index(drop=True), [dict.fromkeys(FRAME)]),
        (pd.DataFrame({"n": [1]}, pd.Index([101], name="id")), [{"id": 101, "n": 1}]),
        (pd.Series(range(2000)), list(range(2000))),
        (pd.Series({"a": 1.5, "b": np.nan}), {"a": 1.5, "b": None}),
        (pd.cut([1], [0, 5]), ["(0, 5]"]),
        (pd.Index([1.5, None]), [1.5, None]),
        (pd.Categorical(["a", None]), ["a", None]),
        (pd.array([1, None]), [1, None]),
        ([pd.NA, pd.NaT, pd.Period("2024-01")], [None, None, "2024-01"]),
    ],
    ids=lambda it: type(it).__name__,
)
def test_every_output_has_all_of_a_value(folder, value, expected):
    assert json.loads(save(folder / "a.jsonl", [value]).read_text()) == {"value": expected}
    assert json.loads(pd.read_csv(save(folder / "a.csv", [value]))["value"][0]) == expected
    assert pq.read_table(save(folder / "a.parquet", [value])).to_pylist() == [{"value": expected}]


@pytest.mark.unsanitized  # The engine is in a Python of its own, which has pandas.
def test_the_objects_in_a_reused_frame_are_as_they_were_yielded(start):
    def mapper(count):
        frame = pd.DataFrame({"seen": [[]], "n": [0]})
        for n in range(count):
            frame.loc[0, "seen"].append(n)
            frame.loc[0, "n"] = n
            yield "key", frame

    def reduce(_, frames):
        return [(it.loc[0, "seen"], int(it.loc[0, "n"])) for it in frames]

    with start(f"--python={ROOT}/.envs/jobs/bin/python").connect() as client:
        job = client.map_reduce([3], mapper, reduce=reduce)
        assert job.result() == {"key": [([0], 0), ([0, 1], 1), ([0, 1, 2], 2)]}


@pytest.mark.filterwarnings("ignore:.*take turns")
@pytest.mark.unsanitized  # The engine is in a Python of its own, which has pandas.
def test_items_that_set_options_each_see_their_own(start):
    def show(digits):
        with pd.option_context("display.precision", digits):
            time.sleep(0.002)
            return pd.Series([1 / 3]).to_string()

    with start("--workers=2", f"--python={ROOT}/.envs/jobs/bin/python").connect() as client:
        digits = list(range(1, 10)) * 20
        assert client.map(show, digits).result() == list(map(show, digits))
