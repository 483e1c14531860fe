"""Reads a job's files. All workers first count the items in pieces of them, which numbers every
item and cuts the files into blocks that load independently. See sources/files.cc."""

import importlib
import pickle
import weakref
from collections.abc import Iterator
from typing import Any

from _treadle_engine import Scope

from .reader import Block, Extent, Options, Reader
from .storage import Original, Staging

_READERS = {
    "FORMAT_UNSPECIFIED": ("lines", "LinesReader"),
    "FORMAT_JSONL": ("lines", "JsonReader"),
    "FORMAT_CSV": ("csv", "CsvReader"),
    "FORMAT_PARQUET": ("parquet", "ParquetReader"),
}

# So many files are looked up in one unit of work.
_FILES_PER_UNIT = 32

File = tuple[bytes, bytes, tuple[int, int], int | None, int | None, tuple[int, int, int] | None]
"""The arguments of an Original, and its Extent."""

Stage = Iterator[Iterator[None]]
"""Units of work that may run side by side. Each yields often."""


class Reading:
    """Its methods are called in the order in which they stand.

    Processes that run a job together each have one. They share out `find_and_open`, in place of
    `find` and `open`, and then `scan`. After each of the two they exchange what they have made.
    """

    def __init__(
        self,
        files: list[File],
        scope: Scope,
        format: str,
        survey: bool,
        **options: Any,
    ) -> None:
        module, name = _READERS[format]
        # Only now, since Arrow is slow to import.
        try:
            readers = importlib.import_module(f".{module}", __package__)
        except ModuleNotFoundError as error:
            if error.name != "pyarrow":
                raise
            raise ModuleNotFoundError("reading Parquet needs pyarrow", name="pyarrow") from None
        self._kind: type[Reader] = getattr(readers, name)
        self._options, self._staging = Options.checked(**options), Staging(scope)
        weakref.finalize(self, self._staging.close)  # The readers may last until a collection.
        self._files = files
        self._found: dict[int, list[Reader] | OSError] = {}  # By the first file's number.
        self._unpublished: list[int] = []
        self._readers: list[Reader] = []
        self._is_survey = survey
        self._blocks: list[Block] = []

    def find(self) -> Stage:
        starts = range(0, len(self._files), _FILES_PER_UNIT)
        return (map(self._find, [start]) for start in starts)

    def _find(self, start: int, count: int = _FILES_PER_UNIT) -> None:
        kind, options, staging = self._kind, self._options, self._staging
        try:
            self._found[start] = [
                kind(Original(*file[:5]), options, staging, file[5] and Extent(*file[5]))
                for file in self._files[start : start + count]
            ]
        except OSError as error:
            self._found[start] = error

    def find_and_open(self) -> Stage:
        by_size = sorted(range(len(self._files)), key=lambda number: -self._files[number][2][0])
        return map(self._find_and_open, by_size)

    def _find_and_open(self, number: int) -> Iterator[None]:
        self._find(number, 1)
        if isinstance(found := self._found[number], list):
            yield from found[0].prepare()
        self._unpublished.append(number)

    def publish(self) -> bytes:
        """What the others need of this process's work, for `adopt`."""
        found = {number: self._found[number] for number in self._unpublished}
        self._unpublished = []
        scanned = {at: it.scanned for at, it in enumerate(self._readers) if it.scanned}
        return pickle.dumps((found, scanned), pickle.HIGHEST_PROTOCOL)

    def adopt(self, published: bytes) -> None:
        found, scanned = pickle.loads(published)
        self._found.update(found)
        for number, pieces in scanned.items():
            self._readers[number].scanned.update(pieces)

    def require_found(self) -> None:
        """The error is that of the first file in order, whichever worker came to its own first."""
        self._unpublished = []
        for start in sorted(self._found):
            if isinstance(found := self._found.pop(start), OSError):
                raise found
            self._readers += found

    def require_not_rewritten(self) -> None:
        for file in (reader.file for reader in self._readers):
            if file.state != file.submitted and not file.has_only_grown():
                raise OSError(f"{file.name} has changed since the job was submitted")

    @property
    def version(self) -> str:
        states = [reader.file.state for reader in self._readers]
        return str(hash(tuple(states)))  # That of integers is the same in every process.

    def require_version(self, version: str) -> None:
        if version != self.version:
            self.require_as_submitted()
            raise OSError("a file has changed since the job first read it, so it cannot resume")

    def require_as_submitted(self) -> None:
        for file in (reader.file for reader in self._readers):
            if file.state != file.submitted:
                raise OSError(
                    f"{file.name} has changed since the job was submitted, so the job cannot resume"
                )

    def open(self) -> Stage:
        """The largest first, as one worker may have to decompress each."""
        by_size = sorted(self._readers, key=lambda reader: -reader.file.size)
        return (reader.prepare() for reader in by_size)

    def scan(self) -> Stage:
        return (unit for it in self._readers if not it.is_counted for unit in it.scan())

    def join(self) -> Stage:
        return (reader.join() for reader in self._readers if not reader.is_counted)

    def counts(self) -> list[int]:
        if self._is_survey:
            surveys = [reader.survey()._asdict() for reader in self._readers]
            self._blocks = [Block(len(surveys), lambda: surveys)]
        else:
            self._blocks = [block for reader in self._readers for block in reader.blocks]
        # A block refers to its reader, and the cycle would keep both until a collection.
        for reader in self._readers:
            reader.blocks.clear()
        return [block.count for block in self._blocks]

    def load(self, number: int) -> object:
        return self._blocks[number].load()
