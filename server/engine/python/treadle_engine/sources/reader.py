"""What the readers of all formats have in common."""

import abc
import codecs
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from _treadle_engine import LazyItems

from .storage import Original, Staging


@dataclasses.dataclass(frozen=True)
class Options:
    """As in treadle.v1.Files."""

    encoding: str
    errors: str
    with_source: bool
    columns: list[str]
    types: dict[str, str]
    delimiter: str
    skip_rows: int
    quoted: bool
    names: list[str]
    check_header: bool
    totals: str

    @classmethod
    def checked(cls, encoding: str, errors: str, **rest: Any) -> "Options":
        codecs.lookup_error(errors or "strict")
        name = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        return cls(name, errors or "strict", **rest)


class Block(NamedTuple):
    count: int  # type: ignore[assignment]
    load: Callable[[], list[Any] | LazyItems]


class Extent(NamedTuple):
    """As in treadle.v1.File."""

    start: int
    end: int
    first_line: int


class Survey(NamedTuple):
    """What an extent turns out to hold. The next one follows on only if it starts at this one's
    end, which it does not if the cut between them is inside a record."""

    start: int
    end: int
    items: int
    first_line: int = 0
    lines: int = 0
    is_whole: bool = False
    """The file cannot be split."""


class Reader(abc.ABC):
    """One file's. Its stages are those of Reading, and leave `blocks` filled in. Once it is
    prepared, it can be pickled for another process."""

    DEFAULT_DEPTH = 0
    """For a file whose `depth` is not given; see treadle.v1.File."""

    def __init__(
        self, file: Original, options: Options, staging: Staging, extent: Extent | None
    ) -> None:
        # Other hosts read the rest, and all must see one version.
        if extent is not None and file.state != file.submitted:
            raise OSError(
                f"{file.name} has changed since the job was submitted, or is another file here"
            )
        self.file = file
        self.extent = extent
        self.options = options
        self.staging = staging
        self.blocks: list[Block] = []
        self.scanned: dict[int, Any] = {}
        """What `scan` has found, by offset."""
        self.is_counted = False
        """Whether `prepare` has left nothing to scan or join."""

    @abc.abstractmethod
    def open(self) -> Iterator[None]: ...

    def prepare(self) -> Iterator[None]:
        """Opens the file, and may go on to the later stages."""
        return self.open()

    def scan(self) -> Iterator[Iterator[None]]:
        return iter(())

    def join(self) -> Iterator[None]:
        return iter(())

    def survey(self) -> Survey:
        start, end, _ = self.extent or (0, self.file.size, 0)
        return Survey(start, end, sum(block.count for block in self.blocks))

    def partitions(self) -> dict[str, str | None]:
        """The columns that a partitioned table keeps only in its folders' names."""
        depth = self.DEFAULT_DEPTH if self.file.depth is None else self.file.depth
        if not depth or "=" not in self.file.name:
            return {}
        from urllib.parse import unquote

        columns = {}
        for folder in self.file.name.split("/")[-depth - 1 : -1]:
            name, is_partition, value = map(unquote, folder.partition("="))
            if is_partition and name:
                columns[name] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
        return columns

    def require_columns(self, present: list[str]) -> None:
        for name in (*self.options.columns, *self.options.types):
            if name not in present:
                raise ValueError(f"{self.file.name} has no column {name!r}; it has {present[:50]}")
