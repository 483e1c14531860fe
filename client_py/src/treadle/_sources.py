"""Sources that the engine reads by itself."""

import codecs
import dataclasses
import errno
import glob
import io
import os
from collections.abc import Iterable, Iterator

StrPath = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Lines:
    """The lines of text files. Make one with `treadle.lines()`."""

    patterns: tuple[str, ...]
    encoding: str

    def files(self) -> list[str]:
        """The files that the patterns name now: absolute, and sorted."""
        return sorted(os.path.abspath(path) for each in self.patterns for path in _expand(each))


def lines(paths: StrPath | Iterable[StrPath], *, encoding: str = "utf-8") -> Lines:
    """The lines of text files, without their endings, for `map` or `map_reduce`.

    `paths` is a file, a glob, a folder, or a list of these. Lines may end in LF, CRLF or CR, and a
    byte-order mark is dropped.
    """
    io.TextIOWrapper(io.BytesIO(), encoding=encoding)  # Refuses what is not a text encoding.
    each = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    return Lines(tuple(map(os.fsdecode, each)), codecs.lookup(encoding).name)


def _expand(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        found = list(_walk(pattern))
    elif os.path.exists(pattern):
        if not os.path.isfile(pattern):
            raise OSError(f"{pattern} is not a regular file, so it cannot be read in parallel")
        found = [pattern]
    else:
        found = [path for path in glob.glob(pattern, recursive=True) if not os.path.isdir(path)]
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No such file, or none that matches", pattern)
    return found


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """As a glob does, it leaves out what is hidden and follows links; but not in a circle."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".")]
    for entry in visible:
        if entry.is_dir():
            yield from _walk(entry.path, (*above, real))
        elif entry.is_file():
            yield entry.path
