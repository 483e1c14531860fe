"""Expands paths, globs and folders into files. server/api/server_files.cc has the same rules."""

import errno
import functools
import glob
import itertools
import os
import pathlib
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence

# What Spark, Hadoop and Dask keep beside the data that they write.
_MARKER = re.compile(
    r"_(SUCCESS|temporary|(common_|spark_)?metadata|delta_log|(committed|started)_(vacuum)?[0-9]+)"
)

Found = tuple[str, int, os.stat_result]
"""A file's absolute path; how many folders lie between it and the path given; and its status."""


def expand(patterns: Sequence[str], is_table: bool) -> list[str]:
    """Absolute, in the order of the patterns, and sorted for each. No file comes twice."""
    return [path for path, _, _ in find(patterns, is_table)]


def find(patterns: Sequence[str], is_table: bool) -> Iterator[Found]:
    """As `expand`. A table's folders hold what they do for Arrow."""
    search = _Search(is_table)
    if len(patterns) == 1:
        yield from search.run(patterns[0])
        return
    places = set()
    for pattern in patterns:
        # A shell's expansion of `table/*` names them outright.
        if is_table and _MARKER.fullmatch(pattern.rpartition(os.sep)[2]):
            continue
        for found in search.run(pattern):
            if (place := search.place(found[0])) not in places:
                places.add(place)
                yield found


def is_left_out(name: str, is_table: bool, part: str = "*") -> bool:
    """Whether a glob's `part`, which matches `name`, passes over it. A folder is read as by "*"."""
    if not name.startswith("_") or part.startswith("_"):
        return False
    return (is_table and part == "*") or _MARKER.fullmatch(name) is not None


def _absolute(path: str) -> str:
    """After a link, ".." is not the folder that it seems to be."""
    if os.pardir in path and os.pardir in (parts := pathlib.PurePath(path).parts):
        cut = len(parts) - parts[::-1].index(os.pardir)
        return os.path.join(os.path.realpath(os.path.join(*parts[:cut])), *parts[cut:])
    return os.path.abspath(path)


def _is_spelt_out(part: str) -> bool:
    return glob.escape(part) == part


class _Search:
    def __init__(self, is_table: bool) -> None:
        self._is_table = is_table
        # Many files share a folder.
        self._resolve: Callable[[str], str] = functools.cache(os.path.realpath)

    def place(self, path: str) -> tuple[str, str]:
        """Links and globs may lead to one place in several ways."""
        folder, separator, name = path.rpartition(os.sep)
        return self._resolve(folder or separator), name

    def run(self, given: str) -> Iterable[Found]:
        """A file that is named outright is looked up only once."""
        pattern = os.path.expanduser(given) if given.startswith("~") else given
        try:
            status = os.stat(pattern)
        except (OSError, ValueError):
            # A last slash asks for folders only.
            parts = pathlib.PurePath(pattern + "**" * pattern.endswith(os.sep)).parts
            top = tuple(itertools.takewhile(_is_spelt_out, parts))
            start = os.path.join(os.curdir, *top)
            matches = self._match(start, parts[len(top) :]) if top != parts else ()
            return self._distinct(pattern, start, matches)
        if stat.S_ISREG(status.st_mode):
            return [(_absolute(pattern), 0, status)]
        if stat.S_ISDIR(status.st_mode):
            return self._distinct(pattern, pattern, self._walk(pattern))
        raise OSError(f"{pattern} is not a regular file, so it cannot be read in parallel")

    def _distinct(self, pattern: str, top: str, paths: Iterable[str]) -> Iterator[Found]:
        """Of several ways to one place, the shortest stands. All `paths` start with `top`."""
        if not (found := sorted(paths, key=len, reverse=True)):
            raise FileNotFoundError(errno.ENOENT, "No such file, or none that matches", pattern)
        below = len(os.path.join(top, ""))
        shortest = {self.place(path): path for path in found}.values()
        for path, depth in sorted((_absolute(it), it.count(os.sep, below)) for it in shortest):
            yield path, depth, os.stat(path)

    def _match(self, path: str, parts: Sequence[str]) -> Iterator[str]:
        """A recursive glob of Python's own would follow links in a circle."""
        if not os.path.isdir(path):
            if not parts:
                yield path
        elif not parts or tuple(parts) == ("**",):
            yield from self._walk(path)
        elif parts[0] == "**":
            for folder, _ in self._folders(path):
                yield from self._match(folder, parts[1:])
        else:
            for name in glob.glob(parts[0], root_dir=path):
                if not is_left_out(name, self._is_table, parts[0]):
                    yield from self._match(os.path.join(path, name), parts[1:])

    def _walk(self, top: str) -> Iterator[str]:
        for _, entries in self._folders(top):
            # A broken link is a file that is missing, and must not go unnoticed.
            yield from (it.path for it in entries if it.is_file() or not os.path.exists(it.path))

    def _folders(
        self, folder: str, above: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
        """As a glob does, it leaves out what is hidden and follows links; but not in a circle."""
        real = self._resolve(folder)
        if real in above:
            return
        with os.scandir(folder) as entries:
            visible = [it for it in entries if it.name[0] not in "._" or self._is_kept(it.name)]
        yield folder, visible
        for entry in visible:
            if entry.is_dir():
                yield from self._folders(entry.path, (*above, real))

    def _is_kept(self, name: str) -> bool:
        return not (name.startswith(".") or is_left_out(name, self._is_table))
