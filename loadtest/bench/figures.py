"""What a benchmark reports: rows of tables, with each figure as the docs show it."""

from collections.abc import Iterable, Iterator, Mapping

Row = dict[str, str]
"""Its cells, by column. Rows whose first column has the same name belong to one table."""

Rows = Iterator[Row]

HEADLINE = "Workload"
"""The first column of the rows that go in the README."""

_COLUMNS_OF_TEXT = {"Compared with", "This run"}


def duration(seconds: float) -> str:
    if seconds >= 10:
        return f"{seconds:.1f} s"
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def ratio(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}\N{MULTIPLICATION SIGN}"


def megabytes(*sizes: float) -> str:
    return ", ".join(f"{size / 1e6:,.0f} MB" for size in sizes)


def measured(what: str, figure: str) -> Row:
    return {"What": what, "Measured": figure}


def compared(work: str, ours: float, others: Mapping[str, float]) -> Rows:
    """Treadle's time against each of the others'. Only the first row names the work."""
    first = {"Work": work, "Treadle": duration(ours)}
    for name, theirs in others.items():
        speed = ratio(theirs / ours)
        yield first | {"Compared with": name, "Its time": duration(theirs), "Speed": speed}
        first = dict.fromkeys(first, "")


def throughput(work: str, jobs: int, ours: float, other: str, theirs: float) -> Row:
    rate, speed = f"{jobs / ours:,.0f}", ratio(theirs / ours)
    return {"Work": work, "Jobs a second": rate, "Compared with": other, "Speed": speed}


def headline(work: str, other: str, speed: float) -> Row:
    return {HEADLINE: work, "Compared with": other, "Treadle's speed": ratio(speed)}


def to_markdown(rows: Iterable[Row]) -> str:
    """Rows with the same first cell and otherwise different columns are joined into one."""
    tables: dict[str, list[Row]] = {}
    for row in rows:
        first = next(iter(row))
        table = tables.setdefault(first, [])
        for earlier in table:
            if earlier[first] == row[first] and earlier.keys() & row.keys() == {first}:
                earlier.update(row)
                break
        else:
            table.append(dict(row))
    return "\n\n".join(map(_table, tables.values()))


def _table(rows: list[Row]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    rule = "|---|" + "".join("---|" if it in _COLUMNS_OF_TEXT else "--:|" for it in columns[1:])
    return "\n".join(
        [line(columns), rule, *(line(row.get(it, "") for it in columns) for row in rows)]
    )
