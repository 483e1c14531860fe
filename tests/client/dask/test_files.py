"""Files on a cluster give the items and errors that they give on one daemon."""

import csv
import gzip
import json
import random

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
import treadle.dask
from tests.client.dask.clusters import outcome
from tests.harness import write_files


def write_tables(folder):
    rng = random.Random(2)
    notes = ["plain", "two\nlines", '"\n,"\r\n' * 9, "é", ""]
    rows = [{"id": str(it), "note": rng.choice(notes)} for it in range(300)]
    with open(folder / "a.csv", "w", newline="", encoding="utf-8-sig") as file:
        file.write("a title\n" * 20)
        writer = csv.DictWriter(file, ["id", "note"])
        writer.writeheader()
        writer.writerows(rows)
        file.write("one,too,many\n301,last")
    lines = "".join(f"line {it}" + rng.choice(["\n", "\r\n", "\r", "\n\n"]) for it in range(400))
    write_files(
        folder,
        {
            "text/a": lines.encode() + b"\xff\n" + b"long" * 2000,
            "text/b": b"",
            "text/c.gz": gzip.compress(lines.encode()),
            "text/d": b"\xef\xbb\xbfmarked\n" + lines.encode(),
            "wide.txt": lines.encode("utf-16"),
            "a.jsonl": ("\n\n".join(map(json.dumps, rows)) + "\n[]\n").encode(),
        },
    )
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "a.pq", row_group_size=35)


@pytest.mark.parametrize(
    ("source", "path", "options"),
    [
        (treadle.lines, "text", {}),
        (treadle.lines, "wide.txt", {"encoding": "utf-16"}),
        (treadle.csv, "a.csv", {"skip_rows": 20, "types": {"id": int}}),
        (treadle.jsonl, "a.jsonl", {}),
        (treadle.parquet, "a.pq", {}),
    ],
)
def test_files_give_the_items_lines_and_errors_of_one_host(
    cluster, client, folder, source, path, options
):
    def numbered(item):
        return treadle.current().index, item

    write_tables(folder)
    files = source(folder / path, with_source=True, **options)
    expected = outcome(client.options(on_error="skip").map(numbered, files))
    assert len(expected[1]) >= 300
    for shares in (2, 23):
        job = cluster.options(on_error="skip", shares=shares).map(numbered, files)
        assert outcome(job) == expected


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(st.sampled_from(["a,b", '"', ",", "\n", "\r\n", "\r", "x"])), st.integers(2, 12))
def test_any_csv_text_may_be_cut_anywhere(cluster, client, folder, pieces, shares):
    (folder / "a.csv").write_bytes(("p,q\n" + "1,2\n" * 50 + "".join(pieces * 8)).encode())
    files = treadle.csv(folder / "a.csv", with_source=True)
    expected = outcome(client.options(on_error="skip").map(tuple, files))
    assert outcome(cluster.options(on_error="skip", shares=shares).map(tuple, files)) == expected


def test_a_tables_folders_give_columns_in_every_share(cluster, folder):
    table = "n\n" + "1\n" * 100
    write_files(folder, {"lr=1/t/city=Oslo/a.csv": table, "lr=1/t/_temporary/a.csv": table})
    job = cluster.options(shares=3).map(dict, treadle.csv(folder / "lr=1/t"))
    assert job.result() == [{"n": "1", "city": "Oslo"}] * 100


def test_a_row_of_totals_is_found_in_any_share(cluster, folder):
    (path := folder / "a.csv").write_text("name,n\n" + "a,1\n" * 10 + "Total,10\n" + ",\n" * 20)
    view = cluster.options(shares=7)
    assert view.map(len, treadle.csv(path, totals="skip")).result() == [2] * 10
    with pytest.raises(ValueError, match="looks like the totals"):
        view.map(len, treadle.csv(path)).result()


def test_a_fault_of_a_whole_file_names_its_line(cluster, folder):
    (folder / "a.csv").write_text("p,q\n" + "1,2\n" * 500 + '3,"open\n' + "1,2\n" * 500)
    with pytest.raises(ValueError, match=r"a\.csv, line 502: a quote is not closed"):
        cluster.options(shares=5).map(len, treadle.csv(folder / "a.csv")).result()


def test_a_file_that_changes_or_that_a_host_lacks_fails_the_job(cluster, folder, gate):
    path, door = folder / "a.txt", gate.door
    path.write_text("a\nb\n")
    held = [cluster.submit(door.wait) for _ in range(3)]
    visitors = [gate.next() for _ in held]
    (folder / "gone.txt").write_text("a\n")
    changed, gone = (cluster.map(len, treadle.lines(it)) for it in (path, folder / "gone.txt"))
    path.write_text("c\nd\ne\n")
    (folder / "gone.txt").unlink()
    for visitor in visitors:
        visitor.release()
    with pytest.raises(OSError, match=r"a\.txt has changed since the job was submitted"):
        changed.result()
    with pytest.raises(FileNotFoundError, match=r"Dask worker tcp://\S+ has no file .*gone\.txt"):
        gone.result()
