"""CSV, as RFC 4180 has it, in which no cell is a formula."""

import array
import csv
import datetime
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, cast

from .._columns import Strings
from .._errors import SerializationError
from .batch import Batch, Outgrown, interleave
from .jsonl import to_json

# With their full-width forms, which some spreadsheets take for them.
_STARTS_FORMULA = "=+-@\t\r\uff1d\uff0b\uff0d\uff20"
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


class CsvWriter:
    def __init__(self) -> None:
        self._names: dict[str, None] = {}

    def make_room(self, batch: Batch) -> None:
        self._names.update(dict.fromkeys(batch.columns))

    def write(self, file: IO[bytes], batches: Iterator[Batch]) -> None:
        for number, batch in enumerate(batches):
            if not self._names:
                self.make_room(batch)
            if batch.columns.keys() - self._names:
                raise Outgrown
            columns = [batch.columns.get(name, [None] * len(batch)) for name in self._names]
            text = _quickly(columns) or _carefully(zip(*columns, strict=True))
            head = "" if number else _carefully([self._names])
            try:
                file.write((head + text).encode(errors="surrogateescape"))
            except UnicodeEncodeError as error:
                raise SerializationError(f"cannot write the result: {error}") from None


def _quickly(columns: list[Sequence[Any]]) -> str | None:
    """If all cells are numbers, or texts that need neither quotes nor a guard."""
    if not all(map(_is_plain, columns)):
        return None
    cells = [
        map(str, each) if isinstance(each, array.array) else cast(Strings, each).list
        for each in columns
    ]
    return interleave(cells, ["", *[","] * (len(columns) - 1), "\r\n"], len(columns[0]))


def _is_plain(column: Sequence[Any]) -> bool:
    if isinstance(column, array.array):
        return True
    if not isinstance(column, Strings):
        return False
    text = "\0" + column.text
    if any(each in text for each in ',"\r\n'):
        return False
    return not any(each in text and "\0" + each in text for each in _STARTS_FORMULA + " ")


def _carefully(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    text = (
        to_json(value)
        if isinstance(value, list | tuple | dict | set | frozenset | bytes)
        else str(value)
    )
    risky = text.lstrip(" ").startswith(tuple(_STARTS_FORMULA)) and not _NUMBER.fullmatch(text)
    return f"'{text}" if risky else text
