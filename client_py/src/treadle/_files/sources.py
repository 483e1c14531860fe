"""Sources that the engine reads by itself."""

import codecs
import dataclasses
import datetime
import decimal
import io
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Generic, Literal, TypedDict, overload

from treadle._typing import StrPath, T_co

from .paths import expand

if TYPE_CHECKING:
    from typing_extensions import Unpack

Paths = StrPath | Iterable[StrPath]

TYPES = {
    each.__name__: each
    for each in (str, int, float, bool, decimal.Decimal, datetime.date, datetime.datetime)
}


@dataclasses.dataclass(frozen=True)
class Files(Generic[T_co]):
    """The items in files. Make one with `treadle.lines`, `.csv`, `.jsonl` or `.parquet`.

    Its fields hold the arguments of that function.
    """

    format: Literal["lines", "csv", "jsonl", "parquet"]
    patterns: tuple[str, ...]
    with_source: bool
    on_server: bool
    encoding: str = "utf-8"
    errors: str = "strict"
    columns: tuple[str, ...] = ()
    types: tuple[tuple[str, str], ...] = ()
    delimiter: str = ""
    skip_rows: int = 0
    names: tuple[str, ...] = ()
    quoted: bool = True
    header: bool = False
    totals: Literal["keep", "skip"] | None = None
    label: str = ""
    """For a file that will not last: it is uploaded even on this host, and goes by this name."""

    def __post_init__(self) -> None:
        io.TextIOWrapper(io.BytesIO(), encoding=self.encoding)  # Refuses what is no text encoding.
        codecs.lookup_error(self.errors)

    def files(self) -> list[str]:
        """Those that the patterns name on this host now: absolute, and in the order of reading."""
        return expand(self.patterns, is_table=self.format != "lines")


class _LineOptions(TypedDict, total=False):
    encoding: str
    errors: str
    on_server: bool


@overload
def lines(
    paths: Paths, *, with_source: Literal[False] = False, **options: "Unpack[_LineOptions]"
) -> Files[str]: ...
@overload
def lines(paths: Paths, *, with_source: bool, **options: "Unpack[_LineOptions]") -> Files: ...
def lines(
    paths: Paths,
    *,
    encoding: str = "utf-8",
    errors: str = "strict",
    with_source: bool = False,
    on_server: bool = False,
) -> Files:
    """The lines of text files, without their endings, for `map` or `map_reduce`.

    Args:
        paths: A file, a glob, a folder, or a list of these. They may be compressed by gzip or zstd.
        encoding: As for `open`.
        errors: As for `open`.
        with_source: Whether each item is `(path, line number, item)`.
        on_server: Whether the paths are those of the daemon's host.
    """
    return Files("lines", _patterns(paths), with_source, on_server, encoding, errors)


def jsonl(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
    with_source: bool = False,
    on_server: bool = False,
) -> Files:
    """A dict for each line of JSON Lines files; with `columns`, of just those keys, or None.

    The rest is as for `lines`.
    """
    wanted = _names("columns", columns)
    return Files("jsonl", _patterns(paths), with_source, on_server, encoding, errors, wanted)


def parquet(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    with_source: bool = False,
    on_server: bool = False,
) -> Files:
    """A dict for each row of Parquet files; with `columns`, only those are read.

    The rest is as for `lines`.
    """
    wanted = _names("columns", columns)
    return Files("parquet", _patterns(paths), with_source, on_server, columns=wanted)


def csv(
    paths: Paths,
    *,
    columns: Iterable[str] | None = None,
    types: Mapping[str, type] | None = None,
    delimiter: str | None = None,
    quoted: bool = True,
    skip_rows: int = 0,
    names: Iterable[str] | None = None,
    header: Literal[True] | None = None,
    totals: Literal["keep", "skip"] | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
    with_source: bool = False,
    on_server: bool = False,
) -> Files:
    """A dict of strings for each row of CSV files; with `columns`, of only those.

    The arguments that are not listed here are as for `lines`.

    Args:
        columns: By default, all of them.
        types: Converts columns to `int`, `float`, `bool`, `Decimal`, `date` or `datetime`, and
            their empty cells to None. By default all stay strings.
        delimiter: By default it is found by trial, and a file that leaves doubt fails the job.
        quoted: If False, a quote is plain text.
        skip_rows: How many lines of each file come before its header.
        names: The columns' names, for files that have no header.
        header: By default a header that looks like data or a title fails the job. True accepts it.
        totals: By default a last row that looks like totals fails the job.
    """
    if header is not None and (header is not True or names is not None):
        raise ValueError("header may only be True, without names=; for no header, pass names=")
    if totals not in (None, "keep", "skip"):
        raise ValueError(f"totals must be 'keep' or 'skip', not {totals!r}")
    if delimiter is not None and not (
        len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n\0'
    ):
        raise ValueError(f"delimiter must be one ASCII character, and no quote, not {delimiter!r}")
    if not (isinstance(skip_rows, int) and 0 <= skip_rows < 2**32):
        raise ValueError(f"skip_rows must be a count, not {skip_rows!r}")
    for column, kind in (types or {}).items():
        if kind not in TYPES.values():
            raise ValueError(f"the type of {column!r} must be one of {', '.join(TYPES)}")
    return dataclasses.replace(
        Files("csv", _patterns(paths), with_source, on_server, encoding, errors),
        columns=_names("columns", columns),
        types=tuple((column, kind.__name__) for column, kind in (types or {}).items()),
        delimiter=delimiter or "",
        quoted=quoted,
        header=bool(header),
        totals=totals,
        skip_rows=skip_rows,
        names=_names("names", names),
    )


def _patterns(paths: Paths) -> tuple[str, ...]:
    each = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    if patterns := tuple(map(os.fsdecode, each)):
        return patterns
    raise ValueError("the list of files is empty")


def _names(option: str, given: Iterable[str] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    names = (given,) if isinstance(given, str) else tuple(given)
    if not names or len(set(names)) < len(names) or not all(isinstance(it, str) for it in names):
        raise ValueError(f"{option} must be some different strings, not {names!r}")
    return names
