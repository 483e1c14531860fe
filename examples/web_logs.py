"""Hits, bytes and the error rate of each page, from access logs in the common format.

python examples/web_logs.py OUTPUT LOG...
"""

import re
import sys
from collections.abc import Iterator

import treadle

REQUEST = re.compile(r'\S+ \S+ \S+ \[[^]]*\] "\S+ ([^ ?"]+)[^"]*" (\d{3}) (\d+|-)')

Totals = tuple[int, int, int]


def mapper(item: tuple[str, int, str]) -> Iterator[tuple[str, Totals]]:
    path, number, line = item
    if not (found := REQUEST.match(line)):
        raise ValueError(f"{path}, line {number}, is no request")
    page, status, size = found.groups()
    yield page, (1, 0 if size == "-" else int(size), status >= "400")


def combine(a: Totals, b: Totals) -> Totals:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def as_row(pair: tuple[str, Totals]) -> dict[str, object]:
    page, (hits, size, errors) = pair
    return {"page": page, "hits": hits, "bytes": size, "error_rate": errors / hits}


if __name__ == "__main__":
    logs = treadle.lines(sys.argv[2:], errors="replace", with_source=True)
    with treadle.local() as client:
        totals = client.options(on_error="skip").map_reduce(logs, mapper, combine=combine)
        client.options(output=sys.argv[1]).map(as_row, totals).result(progress=True)
        for page, (hits, _, _) in totals.top(5):
            print(f"{hits:>10,}  {page!r}")
        print(f"{totals.status().failed_items} lines were skipped")
