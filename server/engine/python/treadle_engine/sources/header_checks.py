"""Tells from a CSV file's first rows that the top one is not its header, or not all of it."""

import re
from collections.abc import Sequence

Row = Sequence[str]

# A number, also with a currency, separators or a percent sign; a date; a time.
_VALUE = re.compile(r"[-+($€£]*\.?\d(?:[\d.,:/'\s+-]|(?<=\d)[TEe](?=[-+]?\d))*[Z%)€]?")
_YEAR = re.compile(r"(19|20)\d\d")
_DATE = re.compile(r"\d{4}-\d\d\b.*|\d+([-/.])\d+\1\d+\b.*|\d\d?:\d\d.*|\d+[-/]\d+")
_NAME = re.compile(r"[^\W\d]|[#%]($| )|\(")
_LOWER_CASE_NAME = re.compile(r"[a-z_][a-z0-9_]*")
_MISSING = {"na", "n/a", "#n/a", "nan", "nat", "null", "none", "nil", "\\n", "?", "inf", "-inf"}
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+|https?://\S+")
# Words that end many columns' names, and few cells.
_USUAL_NAME = re.compile(
    r"(.*[ _-])?(id|(first|last|sur|user|file)?name|e-?mail|phone|address|street|city|town|state"
    r"|country|region|zip|code|department|team|role|title|category|type|status|label|description"
    r"|comments?|notes?|url|company|customer|product|item|sku|colou?r|language|gender|author)",
    re.IGNORECASE,
)
# Those of a saved result, whose values may be of any kinds.
_OWN_NAMES = re.compile(r"key(_\d+)?|value|error")


def find_header_problem(
    top: Row, rows: Sequence[Row], line: int, *, is_spaced: bool, is_set_apart: bool
) -> str | None:
    """What is wrong with `top` as the header, and the options that settle it. `rows` are as wide,
    and `line` is the number of the first of them. `is_spaced` says that only `top` has spaces after
    its delimiters, and `is_set_apart` that only it has a blank line below."""
    if is_saved_result(top):
        return None
    if rows and _is_under_title(top, rows, is_spaced, is_set_apart):
        spaces = "has spaces after its delimiters, and " * is_spaced
        return (
            f"{spaces}looks like a title above the column names in line {line}; "
            f"if so, pass skip_rows={line - 1}; if line {line} has units, pass names= with "
            f"skip_rows={line}; if it has data, pass header=True"
        )
    if (value := _find_data(top, rows)) is not None:
        return (
            f"has {value!r} where a column's name should be; if the file has no header, pass "
            "names=; if that line is a title, pass skip_rows=; and otherwise header=True"
        )
    return None


def is_saved_result(names: Row) -> bool:
    return all(map(_OWN_NAMES.fullmatch, names))


def is_units(rows: Sequence[Row]) -> bool:
    """Whether the first of `rows` has text above columns of values, and is otherwise empty."""
    if len(rows) < 2 or all(rows[0]) or not any(rows[0]):
        return False
    return all(
        is_text(cell) and _holds_values([row[index] for row in rows[1:]])
        for index, cell in enumerate(rows[0])
        if cell
    )


def is_text(cell: str) -> bool:
    return bool(cell) and not _VALUE.fullmatch(cell) and cell.lower() not in _MISSING


def _holds_values(column: Row) -> bool:
    return not any(map(is_text, column)) and any(map(_VALUE.fullmatch, column))


def _is_lower_case(row: Row) -> bool:
    return all(map(_LOWER_CASE_NAME.fullmatch, row))


def _is_under_title(top: Row, rows: Sequence[Row], is_spaced: bool, is_set_apart: bool) -> bool:
    """Whether the first of `rows` has names, where the others have values."""
    second, *below = rows
    if not below or not all(is_text(cell) and _NAME.match(cell) for cell in second):
        return False
    if len(set(second)) < len(second) or list(second) == list(top):
        return False
    if _has_usual_names(top, second, below) or _is_remark(top, is_set_apart):
        return True
    # Such names are seldom a title, so an odd cell below them is not enough.
    if _is_lower_case(top):
        if len(below) < 2 or not _is_lower_case(second):
            return False
    elif is_spaced:
        return True
    return any(map(_holds_values, zip(*below, strict=True)))


def _is_remark(top: Row, is_set_apart: bool) -> bool:
    """Whether it is written as a comment, as `Author:,Ann`, or as a heading of several words."""
    if any(map(_USUAL_NAME.fullmatch, top)):
        return False
    is_labelled = top[0].endswith(":") and not top[-1].endswith(":")
    is_comment = top[0].startswith("# ") and top[0].count(" ") > 1 and top[0][2:5] != "of "
    return is_labelled or is_comment or (is_set_apart and " " in top[0])


def _has_usual_names(top: Row, second: Row, below: Sequence[Row]) -> bool:
    """Whether only `second` has them. Nothing else tells it from rows that are all text."""

    def count(row: Row) -> int:
        return sum(1 for cell in row if _USUAL_NAME.fullmatch(cell))

    usual = count(second)
    # A list of words may well start with `name`; a title has several.
    least = 1 if len(top) == 1 and " " in top[0] else max(2, len(top) / 2)
    return usual >= least and all(2 * count(it) < usual for it in [top, *below])


def _find_data(top: Row, rows: Sequence[Row]) -> str | None:
    """A value in `top`, unless it may head its column, as a year or a day does in a wide table."""
    if not top[0] and list(top[1:]) == list(map(str, range(len(top) - 1))):
        return None  # As pandas writes columns that have no names.
    if address := next(filter(_ADDRESS.fullmatch, top), None):
        index = top.index(address)
        if rows and _ADDRESS.fullmatch(rows[0][index]):
            return address
    values = [(index, cell) for index, cell in enumerate(top) if _VALUE.fullmatch(cell)]
    for index, cell in values:
        kind = _YEAR if _YEAR.fullmatch(cell) else _DATE if _DATE.fullmatch(cell) else None
        below = [row[index] for row in rows if row[index]]
        if kind is None or 2 * sum(1 for it in below if kind.fullmatch(it)) > len(below):
            return cell
        if len(values) == 1 and any(map(is_text, below[:1])) and not _holds_values(below[1:]):
            return cell
    return None
