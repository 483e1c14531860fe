"""Finds the row of totals with which a spreadsheet ends a table, and which would count twice."""

import re
from typing import NamedTuple

from .doubts import Row, is_saved_result, is_text
from .header import Header
from .text import Text

_TAIL = 32 << 10
_WORDS = r"(grand |sub-?)?total[es]?|totaal|totalt|sum|summe|suma|gesamt(summe|ergebnis)?"
_LABEL = re.compile(rf"({_WORDS}) ?:?", re.IGNORECASE)
_HINT = re.compile(rb"tota|sum|gesamt", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d{1,2}|\.\d{4,})?")  # `1.234` may be thousands.


class Totals(NamedTuple):
    start: int
    label: str
    is_likely: bool
    """False if the rows above suggest that it is data with such a name."""


def find_totals(text: Text, header: Header) -> Totals | None:
    """The last row, if it has such a label and otherwise no text."""
    dialect, start = header.dialect, max(text.start, text.end - _TAIL)
    tail = text.read(start, text.end).rstrip(dialect.filler + b"\r\n")
    cut = max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1
    # An odd quote ends a field that began on an earlier line.
    if not (cut and _HINT.search(tail, cut)) or (dialect.quoted and tail.count(b'"', cut) % 2):
        return None
    last = next(dialect.records(text.read(start + cut, text.end)), None)
    cells = [cell.strip() for cell in last.fields] if last else []
    filled = [index for index, cell in enumerate(cells) if cell]
    if len(filled) < 2 or not _LABEL.fullmatch(label := cells[filled[0]]):
        return None
    if any(is_text(cells[index]) for index in filled[1:]):
        return None
    rows = [row.fields for row in dialect.records(tail[:cut]) if len(row.fields) == len(cells)]
    is_whole = start == text.start
    columns = list(zip(*rows[0 if is_whole else 1 :], strict=True))
    is_likely = (
        bool(columns)
        and not is_saved_result(header.names)
        and label not in map(str.strip, columns[filled[0]])
        and any(_may_be_sum(cells[index], columns[index], is_whole) for index in filled[1:])
    )
    return Totals(start + cut, label, is_likely)


def _may_be_sum(cell: str, column: Row, is_whole: bool) -> bool:
    """Unless `is_whole`, `column` is only the last of the cells above."""
    texts = [each for each in map(str.strip, column) if each]
    if not _PLAIN_NUMBER.fullmatch(cell) or not all(map(_PLAIN_NUMBER.fullmatch, texts)):
        return bool(texts)
    total, numbers = float(cell), list(map(float, texts))
    excess = total - sum(numbers)
    rounding = abs(total) / 100  # A spreadsheet adds digits that it does not show.
    if is_whole:
        return bool(numbers) and abs(excess) <= rounding
    return excess >= -rounding or min(numbers, default=0) < 0
