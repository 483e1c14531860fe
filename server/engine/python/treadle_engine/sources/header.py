"""Finds a CSV file's delimiter and columns, or says which option would."""

import dataclasses
import itertools
from collections import Counter
from typing import NamedTuple

from .header_checks import find_header_problem, is_units
from .reader import Options
from .records import Dialect, Record
from .text import Text

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 50
_TITLE_ADVICE = "if that line is a title, pass skip_rows="


class Header(NamedTuple):
    dialect: Dialect
    names: list[str]
    width: int
    """More than the names, if every row ends in delimiters."""
    size: int
    lines: int
    text: bytes = b""
    """Its own, if no row of data is likely to be the same."""


def read_header(text: Text, name: str, head: bytes, line: int, options: Options) -> Header | None:
    """`head` is the file's first lines, from `line` on. None if they hold no whole row."""
    first = head.splitlines()[0] if head else b""
    if len(first) == 5 and first.startswith(b"sep=") and first.isascii():  # Excel's.
        size = len(head.splitlines(keepends=True)[0])
        stated = dataclasses.replace(options, delimiter=options.delimiter or chr(first[4]))
        found = read_header(text, name, head[size:], line + 1, stated)
        return found and found._replace(size=found.size + size, lines=found.lines + 1)

    samples = {
        each: _sample(Dialect(each, options.quoted), head)
        for each in options.delimiter or _DELIMITERS
    }
    if not any(samples.values()):
        return None
    where = f"{name}, line {line + max(rows[0].line for rows in samples.values() if rows)}"
    dialect = Dialect(
        options.delimiter or _choose(samples, where, len(options.names)), options.quoted
    )
    if options.names:
        return Header(dialect, options.names, len(options.names), 0, 0)
    if not samples[dialect.delimiter]:
        return None
    top, *rows = samples[dialect.delimiter]
    if is_spaced := _is_spaced(top):
        spaced = dialect._replace(spaced=True)
        if not (found_again := _sample(spaced, head)):
            return None
        top = found_again[0]
        if not rows or any(row.fields[1:2] and row.fields[1].startswith(" ") for row in rows):
            dialect, rows = spaced, found_again[1:]
    names = [
        text.decode(each.encode(errors="surrogateescape"), line + top.line).strip()
        for each in top.fields
    ]
    width = len(names)
    while len(names) > 1 and not names[-1] and not _any_in_column(rows, len(names) - 1):
        names.pop()
    _check(names, width, rows, where)
    if options.check_header:
        rows = [row for row in rows if len(row.fields) == width]
        cells = [[cell.strip() for cell in row.fields[: len(names)]] for row in rows]
        second = line + rows[0].line if rows else 0
        # A user who names one of its columns has seen the header.
        is_known = not {*options.columns, *options.types}.isdisjoint(names)
        only_top = is_spaced and not (dialect.spaced or options.delimiter)
        gaps = [low.line > up.line + up.lines for up, low in itertools.pairwise([top, *rows])]
        is_set_apart = any(gaps[:1]) and not any(gaps[1:])
        if not is_known and (
            problem := find_header_problem(
                names, cells, second, is_spaced=only_top, is_set_apart=is_set_apart
            )
        ):
            raise ValueError(f"{where}, {problem}")
        # Under `types`, such a row fails as an item, and can be skipped.
        if is_units(cells) and options.types.keys().isdisjoint(itertools.compress(names, cells[0])):
            raise ValueError(
                f"{name}, line {second}, looks like a row of units; if so, pass names= with "
                f"skip_rows={second}; if it is data, pass header=True"
            )
    own = head[: top.end].splitlines()[-1] if len(names) > 1 and top.lines == 1 else b""
    return Header(dialect, names, width, top.end, top.line + top.lines, own)


def _sample(dialect: Dialect, head: bytes) -> list[Record]:
    rows = (record for record in dialect.records(head) if record.fields)
    return list(itertools.islice(rows, _SAMPLE_ROWS))


def _is_spaced(row: Record) -> bool:
    return len(row.fields) > 1 and all(each.startswith(" ") for each in row.fields[1:])


def _usual_width(rows: list[Record]) -> int:
    return Counter(len(row.fields) for row in rows).most_common(1)[0][0]


def _choose(samples: dict[str, list[Record]], where: str, named: int) -> str:
    """The one that splits the first row; of several, the one that splits the others likewise."""
    found = [each for each, rows in samples.items() if rows and len(rows[0].fields) > 1]
    if len(found) > 1:
        agreeing = [
            each
            for each in found
            if _usual_width(samples[each][1:] or samples[each]) == len(samples[each][0].fields)
            and named in (0, len(samples[each][0].fields))
        ]
        if len(agreeing) != 1:
            raise ValueError(f"{where}: its delimiter may be any of {found}; pass delimiter=")
        return agreeing[0]
    if found:
        return found[0]
    for each, rows in samples.items():
        if rows[1:] and _usual_width(rows[1:]) > 1:
            raise ValueError(
                f"{where}, has one column, and the rows below have several with {each!r} between; "
                f"{_TITLE_ADVICE}, and otherwise delimiter="
            )
    return ","


def _any_in_column(rows: list[Record], index: int) -> bool:
    return any(any(row.fields[index : index + 1]) for row in rows)


def _check(names: list[str], width: int, rows: list[Record], where: str) -> None:
    renaming = "pass names= with skip_rows=1"
    if any("\0" in name for name in names):
        raise ValueError(f"{where}, has zero bytes; if the file is UTF-16, pass encoding=")
    if len(rows) > 1 and (usual := _usual_width(rows)) != width:
        raise ValueError(
            f"{where}, has {width} fields, and most rows below have {usual}; {_TITLE_ADVICE}; "
            f"otherwise pass delimiter=, or {renaming}"
        )
    # The first may be an index, as pandas writes it.
    if "" in names[1:]:
        number = names.index("", 1) + 1
        raise ValueError(f"{where}: column {number} has no name; {_TITLE_ADVICE}, or {renaming}")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"{where}: two columns are named {repeated[0]!r}; {renaming}")
