"""JSON Lines: an object for each row."""

import array
import dataclasses
import datetime
import decimal
import json
import pathlib
import uuid
from collections.abc import Iterator, Sequence
from typing import IO, Any

from .._columns import Strings
from .._errors import SerializationError
from .batch import Batch, interleave


def _simplify(value: Any) -> object:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID | pathlib.PurePath):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "tolist"):  # NumPy's.
        return value.tolist()
    raise TypeError(f"JSON has no form for a {type(value).__name__}")


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_simplify)


def to_json(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError) as error:
        raise SerializationError(f"cannot write the result: {error}") from None


class JsonWriter:
    def write(self, file: IO[bytes], batches: Iterator[Batch]) -> None:
        for batch in batches:
            text = _by_column(batch) if batch.rows is None else _by_row(batch.rows)
            file.write(text.encode(errors="backslashreplace"))  # Which is JSON's own escape.

    def make_room(self, batch: Batch) -> None:
        """Each line has its own."""


def _by_row(rows: list[dict[str, Any]]) -> str:
    return "".join(f"{to_json(row)}\n" for row in rows)


def _by_column(batch: Batch) -> str:
    names = [f"{to_json(name)}:" for name in batch.columns]
    between = ["{" + names[0], *("," + name for name in names[1:]), "}\n"]
    return interleave(list(map(_cells, batch.columns.values())), between, len(batch))


def _cells(column: Sequence[Any]) -> Iterator[str]:
    if isinstance(column, array.array) and column.typecode == "q":
        return map(str, column)
    if isinstance(column, Strings):
        return map(json.encoder.encode_basestring, column)
    return map(to_json, column)
