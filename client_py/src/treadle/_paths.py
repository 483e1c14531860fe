"""Expands paths, globs and folders into files."""

import errno
import glob
import os
import pathlib
from collections.abc import Iterable, Iterator


def expand(patterns: Iterable[str]) -> list[str]:
    """Absolute, and sorted."""
    return sorted(_absolute(path) for each in patterns for path in _expand(each))


def is_table_marker(path: str | bytes) -> bool:
    """What Spark and Dask leave beside a Parquet table's parts."""
    return os.path.basename(os.fsdecode(path)) in ("_SUCCESS", "_metadata", "_common_metadata")


def _absolute(path: str) -> str:
    """After a link, ".." is not the folder that it seems to be."""
    return _place(path) if os.pardir in pathlib.PurePath(path).parts else os.path.abspath(path)


def _place(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _expand(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        found = list(_walk(pattern))
    elif os.path.exists(pattern):
        if not os.path.isfile(pattern):
            raise OSError(f"{pattern} is not a regular file, so it cannot be read in parallel")
        found = [pattern]
    else:
        found = list(_match(pattern))
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No such file, or none that matches", pattern)
    # Links and globs may lead to one place in several ways. The shortest stands.
    return list({_place(path): path for path in sorted(found, key=len, reverse=True)}.values())


def _match(pattern: str) -> Iterator[str]:
    """A recursive glob of Python's own would follow links in a circle."""
    parts = pathlib.PurePath(pattern).parts
    if "**" not in parts:
        for path in glob.glob(pattern):
            yield from _walk(path) if os.path.isdir(path) else [path]
        return
    cut = parts.index("**")
    for top in filter(os.path.isdir, glob.glob(os.path.join(os.curdir, *parts[:cut]))):
        if not parts[cut + 1 :]:
            yield from _walk(top)
            continue
        for folder, _ in _folders(top):
            yield from _match(os.path.join(glob.escape(folder), *parts[cut + 1 :]))


def _walk(top: str) -> Iterator[str]:
    for _, entries in _folders(top):
        # A broken link is a file that is missing, and must not go unnoticed.
        yield from (it.path for it in entries if it.is_file() or not os.path.exists(it.path))


def _folders(
    folder: str, above: tuple[str, ...] = ()
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """As a glob does, it leaves out what is hidden and follows links; but not in a circle."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".")]
    yield folder, visible
    for entry in visible:
        if entry.is_dir():
            yield from _folders(entry.path, (*above, real))
