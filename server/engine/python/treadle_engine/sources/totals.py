"""Finds the row of totals with which a spreadsheet ends a table, and which would count twice."""

import re
from typing import NamedTuple

from .header import Header
from .header_checks import Row, is_saved_result, is_text
from .text import Text

_TAIL = 32 << 10
_WORDS = r"(grand |sub-?)?total[es]?|totaal|totalt|sum|summe|suma|gesamt(summe|ergebnis)?"
_LABEL = re.compile(rf"({_WORDS}) ?:?", re.IGNORECASE)
# Also pandas' margin, and such labels as `Total sales`. These are often data, too.
_LOOSE_LABEL = re.compile(rf"all|({_WORDS})([ :].*)?", re.IGNORECASE)
_NO_VALUE = re.compile(r"\W*|all", re.IGNORECASE)
_HINT = re.compile(rb"tota|sum|gesamt|all", re.IGNORECASE)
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
    first = next((index for index, cell in enumerate(cells) if cell), None)
    if first is None or not _LOOSE_LABEL.fullmatch(label := cells[first]):
        return None
    sums = [at for at in range(first + 1, len(cells)) if not _NO_VALUE.fullmatch(cells[at])]
    if not sums or any(is_text(cells[index]) for index in sums):
        return None
    rows = [row.fields for row in dialect.records(tail[:cut]) if len(row.fields) == len(cells)]
    is_whole = start == text.start
    columns = list(zip(*rows[0 if is_whole else 1 :], strict=True))
    if not columns or is_saved_result(header.names) or label in map(str.strip, columns[first]):
        return Totals(start + cut, label, is_likely=False)
    verdicts = [_is_sum(cells[index], columns[index], is_whole) for index in sums]
    is_likely = True in verdicts or (None in verdicts and bool(_LABEL.fullmatch(label)))
    return Totals(start + cut, label, is_likely)


def _is_sum(cell: str, column: Row, is_whole: bool) -> bool | None:
    """None if it may be. Unless `is_whole`, `column` is only the last of the cells above."""
    if not (texts := [each for each in map(str.strip, column) if each]):
        return False if is_whole else None
    if not all(map(_PLAIN_NUMBER.fullmatch, [cell, *texts])):
        return None
    total, numbers = float(cell), list(map(float, texts))
    if not is_whole and min(numbers) < 0:
        return None
    excess = total - sum(numbers)
    rounding = abs(total) / 100  # A spreadsheet adds digits that it does not show.
    if excess < -rounding or (is_whole and excess > rounding):
        return False
    return True if sum(map(bool, numbers)) > 1 else None
