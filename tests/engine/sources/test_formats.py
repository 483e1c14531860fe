"""Compressed files, JSON Lines and Parquet."""

import datetime
import gzip
import json
import os
import shutil
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treadle
from tests.engine.sources.reading import items
from tests.harness import write_files

LINES = [f"{number} é" * (number % 5) for number in range(60_000)]
DATA = "".join(line + "\n" for line in LINES).encode()


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_compressed_file_of_several_members_under_any_name(client, folder, pack, encoding):
    data = DATA.decode().encode(encoding)
    (folder / "log.1").write_bytes(pack(data[:1001]) + pack(b"") + pack(data[1001:]))
    (folder / "log.2.gz").write_bytes(pack(b""))
    got = items(client, treadle.lines(folder, encoding=encoding, with_source=True))
    assert got == [(f"{folder}/log.1", number, line) for number, line in enumerate(LINES, 1)]


def test_a_zstd_file_may_have_the_longest_window(client, folder):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    (folder / "a.zst").write_bytes(packer.compress(b"a\nb\n") + packer.flush())
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress((folder / "a.zst").read_bytes())
    assert items(client, treadle.lines(folder / "a.zst")) == ["a", "b"]


def test_copies_past_a_gibibyte_are_compressed_and_none_is_left(start, folder):
    def shrink():
        __import__("treadle_engine.sources.storage").sources.storage.Staging.PLAIN_BYTES = 200_000

    (folder / "a.gz").write_bytes(gzip.compress(DATA))
    daemon = start()
    with daemon.connect() as client:
        client.submit(shrink).result()
        assert items(client, treadle.lines(folder / "a.gz")) == LINES
        client.map(abs, [1, 2]).result()
    descriptors = [f"/proc/{engine.pid}/fd" for engine in daemon.engines()]
    held = [os.path.realpath(it) for each in descriptors for it in os.scandir(each)]
    assert not [path for path in held if "/scratch/" in path]


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
    ],
)
def test_a_cut_off_or_damaged_archive_is_never_read_in_part(client, folder, pack):
    whole = pack(DATA)
    for data, complaint in [
        (whole[:5], "is cut off"),
        (whole[: len(whole) // 2], "is cut off"),
        (whole[:-1], "is cut off"),
        (whole[:5000] + bytes(50) + whole[5050:], "is (damaged|cut off)"),
        (whole + b"more text\n", "is damaged"),
    ]:
        (folder / "a").write_bytes(data)
        with pytest.raises(OSError, match=f"{folder}/a {complaint}"):
            items(client.options(on_error="skip"), treadle.lines(folder / "a"))


@pytest.mark.parametrize("source", [treadle.lines, treadle.csv])
def test_a_line_may_have_64_mebibytes(client, folder, source):
    path, limit = folder / "a", 64 << 20
    for extra, pack in ((1, bytes), (1 << 20, zstd.compress)):
        path.write_bytes(pack(b"a\r\n" * 300_000 + b"x" * (limit + extra) + b"\r\nb\r\n"))
        with pytest.raises(ValueError, match="a, line 300001, is past the limit of 64 MiB"):
            client.map(len, source(path)).result()
    path.write_bytes(b"a\r\n" * 30_000 + b"x" * limit + b"\r\nb")
    lengths = client.map(lambda it: len(it if isinstance(it, str) else it["a"]), source(path))
    assert lengths.result()[-3:] == [1, limit, 1]


@pytest.mark.parametrize("errors", ["replace", "ignore", "surrogateescape", "backslashreplace"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "shift_jis"])
def test_errors_are_as_in_open(client, folder, encoding, errors):
    (folder / "a").write_bytes(b"fine\ncaf\xe9 \x81\n\xff\xfeend")
    with open(folder / "a", encoding=encoding, errors=errors) as file:
        expected = file.read().split("\n")
    assert items(client, treadle.lines(folder / "a", encoding=encoding, errors=errors)) == expected


def test_json_lines(client, folder):
    rows = [{"n": n, "big": 10**30, "text": "a\u2028b\n", "in": {"x": [None]}} for n in range(9000)]
    lines = [json.dumps(row, ensure_ascii=False) + "\r\n \r\n" for row in rows]
    (folder / "a").write_text("".join(lines), encoding="utf-8-sig", newline="")
    assert items(client, treadle.jsonl(folder)) == rows
    few = items(client, treadle.jsonl(folder, columns=["n", "absent"], with_source=True))
    assert few[-1] == (f"{folder}/a", 17_999, {"n": 8999, "absent": None})


@pytest.mark.parametrize(
    "bad",
    [b'{"a": 1', b'{"a": 1} {"a": 2}', b'[{"a": 1}]', b'{"a": "\xff"}', b"[" * 1_000_000],
    ids=["cut", "two", "array", "bytes", "deep"],
)
def test_a_bad_json_line_is_named_and_can_be_skipped(client, folder, bad):
    (folder / "a").write_bytes(b'{"a": 0}\n\n' + bad + b'\n{"a": 3}')
    with pytest.raises(ValueError, match="a, line 3, is not"):
        items(client, treadle.jsonl(folder))
    assert items(client.options(on_error="skip"), treadle.jsonl(folder)) == [{"a": 0}, {"a": 3}]


def test_a_json_array_is_told_from_json_lines(client, folder):
    (folder / "a").write_text(json.dumps([{"a": 1}], indent=2))
    with pytest.raises(ValueError, match="if the file is one JSON array"):
        items(client, treadle.jsonl(folder))


def test_parquet(client, folder):
    numbers = range(30_000)
    table = pa.table(
        {
            "n": numbers,
            "small": pa.array(numbers, pa.int32()),
            "real": [n / 3 for n in numbers],
            "text": [f"é{n}" * (n % 3) for n in numbers],
            "gaps": [str(n) if n % 9000 else None for n in numbers],
            "kind": pa.array(["ab"[n % 2] for n in numbers]).dictionary_encode(),
            "day": [datetime.date(2024, 1, 1 + n % 28) for n in numbers],
            "nested": [{"xs": [n]} for n in numbers],
        }
    )
    pq.write_table(table, folder / "part-0.parquet", row_group_size=20_000)
    pq.write_table(table.slice(0, 0), folder / "part-1.parquet")
    (folder / "_SUCCESS").touch()
    assert items(client, treadle.parquet(folder)) == table.to_pylist()
    few = items(client, treadle.parquet(folder, columns=["text", "n"], with_source=True))
    assert few[-1] == (f"{folder}/part-0.parquet", 30_000, {"text": "é29999" * 2, "n": 29_999})
    with pytest.raises(ValueError, match="has no column 'm'"):
        items(client, treadle.parquet(folder, columns=["m"]))


def test_a_partitioned_table_has_its_folders_columns(client, folder):
    table = pa.table({"v": [1, 2], "city": ["a/b c", None]})
    pq.write_to_dataset(table, folder, partition_cols=["city"])
    assert sorted(items(client, treadle.parquet(folder)), key=str) == table.to_pylist()
    assert {"city": "a/b c"} in items(client, treadle.parquet(folder, columns=["city"]))


def test_a_spec_from_an_older_client_keeps_its_meaning(client, folder, monkeypatch):
    def as_before(connection, message, files):
        message.format = f"FORMAT_{files.format.upper()}"
        message.files.add(path=os.fsencode(files.patterns[0]))

    monkeypatch.setattr("treadle._backends.inputs._fill_files", as_before)
    write_files(folder, {"lr=1/a.csv": "1,2\n3,4\n"})
    pq.write_table(pa.table({"n": [1]}), folder / "lr=1/a.parquet")
    assert items(client, treadle.csv(folder / "lr=1/a.csv")) == [{"1": "3", "2": "4"}]
    assert items(client, treadle.parquet(folder / "lr=1/a.parquet")) == [{"n": 1, "lr": "1"}]


@pytest.mark.threads_only
def test_what_is_no_text_is_named_whatever_is_skipped(client, folder):
    (folder / "text").write_bytes(DATA)
    for kind, archive in {"zip": "zip", "tar": "gztar", "xz": "xztar", "bzip2": "bztar"}.items():
        path = shutil.make_archive(folder / kind, archive, folder, "text")
        with pytest.raises(ValueError, match=f"is a {kind} file"):
            items(client.options(on_error="skip"), treadle.lines(path))
    for name, data, complaint in [
        ("a.gz", b"", "cut off"),
        ("a.gz", bytes(600), "damaged, or else not compressed"),
        ("a.zst", b"<html>Not found</html>", "damaged, or else not compressed"),
        ("a.gz", gzip.compress(gzip.compress(DATA)), "twice compressed"),
        ("a", b"\x04\x22\x4d\x18\x64\x40", "lz4"),
        ("a", b"\x5d\0\0\x80\0", "lzma"),
        ("a.gz", b"\x1f\x8b\x08\x08\0\0\0\0\0\0" + b"n" * 2**20, "a.gz is damaged"),
        ("a", "a\nb".encode("utf-16"), "UTF-16"),
    ]:
        (folder / name).write_bytes(data)
        with pytest.raises((OSError, ValueError), match=complaint):
            items(client.options(on_error="skip"), treadle.lines(folder / name))


def test_what_is_no_parquet_is_named(client, folder):
    pq.write_table(pa.Table.from_arrays([[1], [2]], names=["a", "a"]), path := folder / "a")
    whole = path.read_bytes()
    with pytest.raises(ValueError, match="two columns are named 'a'"):
        items(client, treadle.parquet(path))
    for data in (b"", whole[:-9], b"a,b\n1,2\n"):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"{path} cannot be read as Parquet"):
            items(client, treadle.parquet(path))
