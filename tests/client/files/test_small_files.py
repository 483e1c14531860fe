"""Many small files, which are looked up side by side and counted on one read each."""

import pytest

import treadle

PIECE, OVERLAP = 96 << 10, 2048


def write_many(folder, count):
    paths = [folder / f"{number:03}.txt" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_text(f"{number}\n" * (number % 3))
    return paths


def test_their_lines_keep_their_order_and_numbers(client, folder):
    paths = write_many(folder, 100)
    assert client.map(tuple, treadle.lines(paths[::-1], with_source=True)).result() == [
        (str(path), line + 1, str(number))
        for number, path in reversed(list(enumerate(paths)))
        for line in range(number % 3)
    ]


def test_the_first_of_those_that_have_vanished_is_named(client, folder, queue):
    paths = write_many(folder, 100)
    client.pause(queue)
    job = client.options(queue=queue).map(len, treadle.lines(paths))
    for path in paths[31:]:
        path.unlink()
    client.resume(queue)
    with pytest.raises(FileNotFoundError, match=r"031\.txt"):
        job.result()


@pytest.mark.parametrize("change", ["append", "replace", "rewrite longer"])
def test_one_may_grow_after_it_is_counted_but_not_change(client, folder, gate, change):
    (folder / "a.txt").write_text("first\n")
    path, door = folder / "b.txt", gate.door
    path.write_text("old\n" * 2000)
    job = client.options(concurrency=1).map(
        lambda line: door.wait() if line == "first" else line,
        treadle.lines([folder / "a.txt", path]),
    )
    visitor = gate.next()
    if change == "replace":
        path.rename(folder / "rotated.txt")
    with open(path, "a" if change == "append" else "w") as file:
        file.write("old\n" * 1999 + "new\n" * 2)
    visitor.release()
    if change == "append":
        assert job.result()[1:] == ["old"] * 2000
    else:
        with pytest.raises(OSError, match=r"b\.txt changed while the job was reading it"):
            job.result()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_line_may_end_anywhere_around_the_end_of_a_read(client, folder, ending):
    lengths = [edge + shift for edge in (PIECE, PIECE + OVERLAP) for shift in range(-4, 3)]
    for length in lengths:
        (folder / f"{length:09}.txt").write_bytes(f"{'x' * length}{ending}y{ending}".encode())
    found = client.map(len, treadle.lines(f"{folder}/*.txt")).result()
    assert found == [each for length in lengths for each in (length, 1)]


def test_a_file_of_nothing_but_endings_is_counted(client, folder):
    (folder / "in.txt").write_bytes(b"\n" * 5000 + b"\r\n" * 5000 + b"\r" * 5000)
    assert client.map(len, treadle.lines(folder / "in.txt")).result() == [0] * 15_000
