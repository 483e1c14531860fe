"""Reads a job's files. All workers first count the items in pieces of them, which numbers every
item and cuts the files into blocks that load independently. See sources/files.cc."""

import importlib
import weakref
from collections.abc import Iterator
from typing import Any

from .reader import Block, Extent, Options, Reader
from .storage import Original, Staging

_READERS = {
    "FORMAT_UNSPECIFIED": ("lines", "LinesReader"),
    "FORMAT_JSONL": ("lines", "JsonReader"),
    "FORMAT_CSV": ("csv", "CsvReader"),
    "FORMAT_PARQUET": ("parquet", "ParquetReader"),
}

type Stage = Iterator[Iterator[None]]
"""Chores that may run side by side, in short steps."""


class Reading:
    """Its methods are called in the order in which they stand."""

    def __init__(
        self,
        files: list[tuple[bytes, bytes, tuple[int, int], tuple[int, int, int] | None]],
        scratch: bytes,
        format: str,
        survey: bool,
        **options: Any,
    ) -> None:
        module, name = _READERS[format]
        # Only now, since Arrow is slow to import.
        kind: type[Reader] = getattr(importlib.import_module(f".{module}", __name__), name)
        checked, staging = Options.checked(**options), Staging(scratch)
        weakref.finalize(self, staging.close)  # The readers may last until a collection.
        self._readers = [
            kind(Original(name, path, state), checked, staging, extent and Extent(*extent))
            for name, path, state, extent in files
        ]
        self._is_survey = survey
        self._blocks: list[Block] = []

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
        return (reader.open() for reader in by_size)

    def scan(self) -> Stage:
        return (chore for reader in self._readers for chore in reader.scan())

    def join(self) -> Stage:
        return (reader.join() for reader in self._readers)

    def counts(self) -> list[int]:
        if self._is_survey:
            surveys = [reader.survey()._asdict() for reader in self._readers]
            self._blocks = [Block(len(surveys), lambda: surveys)]
        else:
            self._blocks = [block for reader in self._readers for block in reader.blocks]
        return [block.count for block in self._blocks]

    def load(self, number: int) -> object:
        return self._blocks[number].load()
