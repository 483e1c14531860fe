"""Expands paths, globs and folders into files."""

import errno
import functools
import glob
import operator
import os
import pathlib
import stat
from collections.abc import Callable, Iterable, Iterator


def expand(patterns: Iterable[str]) -> list[str]:
    """Absolute, and sorted."""
    return [path for path, _ in _find(patterns)]


def expand_with_status(
    patterns: Iterable[str], leave_out: Callable[[str], bool]
) -> Iterator[tuple[str, os.stat_result]]:
    """As `expand`. A file that a pattern names outright is looked up only once."""
    for path, status in _find(patterns):
        if not leave_out(path):
            yield path, status or os.stat(path)


def _find(patterns: Iterable[str]) -> list[tuple[str, os.stat_result | None]]:
    found: list[tuple[str, os.stat_result | None]] = []
    for each in patterns:
        pattern = os.path.expanduser(each) if each.startswith("~") else each
        try:
            status = os.stat(pattern)
        except (OSError, ValueError):
            found += ((path, None) for path in _distinct(pattern, _match(pattern)))
            continue
        if stat.S_ISREG(status.st_mode):
            found.append((_absolute(pattern), status))
        elif stat.S_ISDIR(status.st_mode):
            found += ((path, None) for path in _distinct(pattern, _walk(pattern)))
        else:
            raise OSError(f"{pattern} is not a regular file, so it cannot be read in parallel")
    return sorted(found, key=operator.itemgetter(0))


def is_table_marker(path: str | bytes) -> bool:
    """What Spark and Dask leave beside a Parquet table's parts."""
    return os.path.basename(os.fsdecode(path)) in ("_SUCCESS", "_metadata", "_common_metadata")


def _absolute(path: str) -> str:
    """After a link, ".." is not the folder that it seems to be."""
    if os.pardir in path and os.pardir in pathlib.PurePath(path).parts:
        return _place(path)
    return os.path.abspath(path)


def _place(path: str, resolve: Callable[[str], str] = os.path.realpath) -> str:
    folder, name = os.path.split(path)
    return os.path.join(resolve(folder), name)


def _distinct(pattern: str, paths: Iterable[str]) -> list[str]:
    """Links and globs may lead to one place in several ways. The shortest stands."""
    if not (found := sorted(paths, key=len, reverse=True)):
        raise FileNotFoundError(errno.ENOENT, "No such file, or none that matches", pattern)
    resolve = functools.cache(os.path.realpath)  # Many files share a folder.
    return list(map(_absolute, {_place(path, resolve): path for path in found}.values()))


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
