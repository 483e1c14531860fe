"""CSV, as RFC 4180 has it, in which no cell is a formula."""

import array
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from treadle._worker.strings import Strings

from .batch import Batch, Outgrown, interleave
from .text import encode_json, to_json, to_text
from .values import SCALARS, naming_column, simplify

# With their full-width forms, which some spreadsheets take for them.
_STARTS_FORMULA = "=+-@\t\r\uff1d\uff0b\uff0d\uff20"
_FORMULA = re.compile(f" *[{re.escape(_STARTS_FORMULA)}]")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_SPECIAL = ',"\r\n'
_NEEDS_QUOTES = re.compile(f"[{_SPECIAL}]")
# What a reader could take for another delimiter, for padding or for a byte-order mark.
_MISLEADING = re.compile("[;|\t]|^[ \ufeff]| $")


class CsvWriter:
    def __init__(self) -> None:
        self._names: dict[str, None] = {}

    def make_room(self, batch: Batch) -> None:
        self._names.update(dict.fromkeys(batch.columns))

    def write(self, file: IO[bytes], batches: Iterator[Batch]) -> None:
        header = None
        for batch in batches:
            if not self._names:
                self.make_room(batch)
            if batch.columns.keys() - self._names:
                raise Outgrown
            if header is None:
                names = {name: [_quoted_if_misleading(_text_cell(name))] for name in self._names}
                header = ",".join(cells[0] for cells in names.values())
                file.write(_encoded(header + "\r\n", names))
            columns = {name: batch.columns.get(name) or [None] * len(batch) for name in self._names}
            file.write(_rows(columns, len(batch), header))


def _rows(columns: dict[str, Sequence[Any]], count: int, header: str) -> bytes:
    cells = {name: _cells(name, column) for name, column in columns.items()}
    has_numbers = any(isinstance(column, array.array) for column in columns.values())
    if len(cells) == 1:  # Its header shows no delimiter, so a reader looks for one in the rows.
        cells = {name: list(map(_quoted_if_misleading, each)) for name, each in cells.items()}
    elif has_numbers or any(_is_unmistakable(each, header) for each in cells.values()):
        between = ["", *[","] * (len(cells) - 1), "\r\n"]
        return _encoded(interleave(list(cells.values()), between, count), cells)
    lines = (_line(row, header) for row in zip(*cells.values(), strict=True))
    return _encoded("\r\n".join([*lines, ""]), cells)


def _is_unmistakable(cells: Iterable[str], header: str) -> bool:
    """Whether this column alone shows that no row is blank, or the same as the header."""
    return all(map(str.strip, cells)) and not any(map(header.__contains__, cells))


def _line(row: Sequence[str], header: str) -> str:
    """Readers leave out a blank row, and may refuse a second header, unless it is quoted."""
    line = ",".join(row)
    return line if line.strip(" \t,") and line != header else ",".join(map(_quoted, row))


def _encoded(text: str, cells: Mapping[str, Iterable[str]]) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        for name, column in cells.items():
            with naming_column(name):
                "".join(column).encode()
        raise


def _cells(name: str, column: Sequence[Any]) -> Iterable[str]:
    if isinstance(column, array.array):
        return map(str, column)
    with naming_column(name):
        if isinstance(column, Strings):
            return column.list if _is_plain(column.text) else list(map(_text_cell, column))
        kinds = set(map(type, column))
        if kinds <= {bool, int, float}:
            return list(map(str, column))
        if kinds == {str}:
            return column if _is_plain("\0".join(column)) else list(map(_text_cell, column))
        if kinds <= {list, tuple, dict}:
            return list(map(_json_cell, to_json(column)))
        return list(map(_cell, column))


def _is_plain(texts: str) -> bool:
    """Whether these, with a zero between each two, need neither quotes nor a guard."""
    text = "\0" + texts
    if any(each in text for each in _SPECIAL):
        return False
    return not any(each in text and "\0" + each in text for each in _STARTS_FORMULA + " ")


def _cell(value: object) -> str:
    simple = simplify(value)
    if simple is None:
        return ""
    if isinstance(simple, int | float):
        return str(simple)
    if isinstance(simple, bytes):
        raise TypeError("CSV has no form for bytes; decode them, or write Parquet")
    if type(simple) in SCALARS:
        return _text_cell(to_text(simple))
    return _json_cell(to_json([simple])[0])


def _json_cell(text: str) -> str:
    return _text_cell(text if text.isascii() else encode_json(text).decode())


def _text_cell(text: str) -> str:
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _quoted(cell: str) -> str:
    return cell if cell.startswith('"') else f'"{cell}"'


def _quoted_if_misleading(cell: str) -> str:
    return _quoted(cell) if not cell or _MISLEADING.search(cell) else cell
