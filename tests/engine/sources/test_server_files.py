"""Files on the daemon's host."""

import os

import pytest

import treadle
from tests.engine.sources.reading import items
from tests.harness import refusal, write_files


@pytest.fixture
def remote(start, folder):
    """A client over TCP, of a daemon that allows `folder`/open."""
    names = ("open/b.txt", "open/a[1].txt", "open/sub/c.txt", "open/.hidden/d.txt", "opening/e.txt")
    write_files(folder, {name: os.path.basename(name)[0] for name in names})
    (folder / "open/sub/circle").symlink_to(folder / "open")
    daemon = start("--listen=127.0.0.1:0", f"--allow-files={folder}/open")
    with treadle.connect(daemon.tcp_address, token=(daemon.folder / "token").read_text()) as client:
        yield client
    assert not os.listdir(daemon.folder / "blobs")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", "abc"),
        ("**/*.txt", "abc"),
        ("**", "abc"),
        ("*.txt", "ab"),
        ("a[1].txt", "a"),
        ("*/c.*", "c"),
        ("*", "abc"),
    ],
)
def test_files_on_the_server_are_found_there_and_not_uploaded(remote, folder, pattern, expected):
    found = items(remote, treadle.lines(f"{folder}/open/{pattern}", on_server=True))
    assert "".join(found) == expected


def test_nothing_outside_the_allowed_folders_is_read_or_shown(remote, client, folder):
    (folder / "open/link").symlink_to(folder / "opening/e.txt")
    for path in (
        "opening/e.txt",
        "opening/absent",
        "open/../opening/*",
        "open/link",
        "open",
        "*/e.txt",
    ):
        with pytest.raises(PermissionError, match="--allow-files"):
            items(remote, treadle.lines(f"{folder}/{path}", on_server=True))
    with pytest.raises(PermissionError, match="absolute"):
        items(remote, treadle.lines("open/b.txt", on_server=True))
    with pytest.raises(FileNotFoundError, match=r"\*\.csv"):
        items(remote, treadle.lines(f"{folder}/open/*.csv", on_server=True))
    with pytest.raises(PermissionError, match="it has none"):
        items(client, treadle.lines(folder / "open/b.txt", on_server=True))
    assert "nowhere" in refusal(f"--data-dir={folder}/other", f"--allow-files={folder}/nowhere")
    only = ["--register=tasks", "--registered-only", f"--allow-files={folder}"]
    assert "excludes" in refusal(f"--data-dir={folder}/other", *only)
