"""treadle.lines reads what Python's own text files do."""

import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle

PIECE = 96 << 10


def read(client, paths, **options):
    return client.map(str, treadle.lines(paths, **options)).result()


@settings(max_examples=150)
@given(
    st.text("\r\n é\x0c\u2028😀", max_size=12),
    st.sampled_from([0, PIECE - 8, 2 * PIECE - 8]),
    st.integers(0, 8),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_any_endings_at_any_cut(client, folder, text, padding, shift, encoding):
    path = folder / "in.txt"
    path.write_bytes(("x" * (padding and padding + shift) + text).encode(encoding))
    with open(path, encoding="utf-8-sig") as file:
        assert read(client, path) == [line.removesuffix("\n") for line in file]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("written", "named"),
    [("utf-8", "utf8"), ("cp1252", "cp1252"), ("utf-16", "utf-16"), ("utf-32-be", "utf-32-be")],
)
def test_a_large_file_in_any_encoding(client, folder, ending, written, named):
    rng = random.Random(1)
    lines = [f"{i} café €" * rng.randrange(4) for i in range(30_000)] + ["last"]
    (folder / "in.txt").write_bytes(ending.join(lines).encode(written))
    assert read(client, folder / "in.txt", encoding=named) == lines


def test_globs_and_folders_are_sorted_and_a_list_keeps_its_order(client, folder):
    for name in ("b.txt", "a[1].txt", "sub/c.txt", ".hidden/d.txt", os.fsdecode(b"z\xff.md")):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(os.path.basename(name)[0])
    (folder / "empty.txt").touch()
    assert read(client, folder) == ["a", "b", "c", "z"]
    assert read(client, f"{folder}/**/*.txt") == ["a", "b", "c"]
    assert read(client, [folder / "b.txt", folder / "a[1].txt"]) == ["b", "a"]


@pytest.mark.parametrize(("encoding", "bad"), [("utf-8", b"caf\xe9"), ("cp1252", b"\x81")])
def test_undecodable_bytes_name_the_file_and_line(client, folder, encoding, bad):
    (folder / "a.txt").write_text("fine\n" * 10)
    (folder / "b.txt").write_bytes(b"fine\r\n" * 70_000 + bad + b"\r\nfine")
    source = treadle.lines(folder, encoding=encoding)
    with pytest.raises(UnicodeDecodeError, match=rf"b\.txt, line 70001, is not {encoding}"):
        client.map(len, source).result()
    tolerant = client.options(on_error="skip").map(len, source)
    assert len(tolerant.result()) == 70_011
    assert [error.index for error in tolerant.errors()] == [70_010]


def test_bad_sources_are_refused_at_once(client, folder):
    for missing in ("nothing.txt", "*.csv"):
        with pytest.raises(FileNotFoundError, match=missing.lstrip("*")):
            read(client, folder / missing)
    with pytest.raises(ValueError, match="list of files is empty"):
        treadle.lines([])
    os.mkfifo(folder / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        read(client, folder / "pipe")
    for encoding in ("klingon", "hex"):
        with pytest.raises(LookupError, match=encoding):
            treadle.lines("x", encoding=encoding)


def test_a_path_is_not_taken_for_its_characters(client, folder):
    for path in (folder, str(folder)):
        with pytest.raises(TypeError, match=r"treadle\.lines"):
            client.map(len, path)


def test_linked_folders_are_followed_but_not_in_a_circle(client, folder):
    for name in ("in", "elsewhere"):
        (folder / name).mkdir()
    (folder / "elsewhere" / "a.txt").write_text("a")
    (folder / "in" / "link").symlink_to(folder / "elsewhere")
    (folder / "in" / "circle").symlink_to(folder / "in")
    for pattern in ("in", "in/**/*.txt", "in/**", "in/l*", "in/link/../elsewhere/a.txt"):
        assert read(client, folder / pattern) == ["a"]
    (folder / "in" / "broken").symlink_to(folder / "gone")
    with pytest.raises(FileNotFoundError, match="broken"):
        read(client, folder / "in")


@pytest.mark.parametrize("change", ["append", "replace", "rewrite", "rewrite longer"])
def test_a_file_may_grow_under_a_job_but_not_change(start, folder, gate, change):
    path, door = folder / "in.txt", gate.door
    path.write_text("old\n" * 100_000)
    os.utime(path, (0, 0))
    with start("--workers=1").connect() as client:
        job = client.map(
            lambda line: line if treadle.current().index else door.wait(), treadle.lines(path)
        )
        visitor = gate.next()
        if change == "replace":
            path.rename(folder / "rotated.txt")
        with open(path, "a" if change == "append" else "w") as file:
            file.write("new\n" * (100_000 + change.endswith("longer")))
        visitor.release()
        if change == "append":
            assert job.result()[1:] == ["old"] * 99_999
        else:
            with pytest.raises(OSError, match="changed while the job was reading it"):
                job.result()


def test_a_file_that_vanishes_before_its_turn_fails_the_job(client, folder, queue):
    (folder / "gone.txt").write_text("x")
    client.pause(queue)
    job = client.options(queue=queue).map(len, treadle.lines(folder / "gone.txt"))
    (folder / "gone.txt").unlink()
    client.resume(queue)
    with pytest.raises(FileNotFoundError, match=r"gone\.txt"):
        job.result()
