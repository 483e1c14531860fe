"""JSON Lines: an object for each row."""

import array
import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

from treadle._worker.strings import Strings

from .batch import Batch, interleave
from .text import encode_json, to_json
from .values import naming_column


class JsonWriter:
    def write(self, file: IO[bytes], batches: Iterator[Batch]) -> None:
        for batch in batches:
            cells = {name: _cells(name, column) for name, column in batch.columns.items()}
            text = (
                _by_column(cells, len(batch)) if batch.rows is None else _by_row(cells, batch.rows)
            )
            try:
                data = encode_json(text)
            except ValueError:
                for name, column in cells.items():
                    with naming_column(name):
                        encode_json(",".join([name, *column]))
                raise
            file.write(data)

    def make_room(self, batch: Batch) -> None:
        """Each line has its own."""


def _cells(name: str, column: Sequence[Any]) -> list[str]:
    if isinstance(column, array.array) and column.typecode == "q":
        return list(map(str, column))
    if isinstance(column, Strings):
        return list(map(json.encoder.encode_basestring, column))
    with naming_column(name):
        return to_json(column)


def _by_column(cells: dict[str, list[str]], count: int) -> str:
    first, *others = to_json(cells)
    between = [f"{{{first}:", *(f",{name}:" for name in others), "}\n"]
    return interleave(list(cells.values()), between, count)


def _by_row(cells: dict[str, list[str]], rows: list[dict[str, Any]]) -> str:
    """Each line has only the columns of its row."""
    quoted = dict(zip(cells, to_json(cells), strict=True))
    return "".join(
        "{" + ",".join([f"{quoted[name]}:{cells[name][number]}" for name in row]) + "}\n"
        for number, row in enumerate(rows)
    )
