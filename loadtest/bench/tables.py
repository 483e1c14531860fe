"""The work of the benchmarks in `data`, and its peers by hand."""

import csv
import gzip
import io
import random
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from pathlib import Path

from loadtest import workloads

from . import peers
from .peers import Counts

COLUMNS = ["order", "day", "region", "product", "quantity", "price"]


def write_sales(path: Path, rows: int) -> None:
    rng = random.Random(1)
    with open(path, "w") as file:
        file.write(",".join(COLUMNS) + "\n")
        file.writelines(
            f"{n},2024-{n % 12 + 1:02}-{n % 28 + 1:02},region{rng.randrange(20)},"
            f"product{rng.randrange(1000)},{rng.randrange(1, 50)},{rng.randrange(10_000) / 100}\n"
            for n in range(rows)
        )


def quantity_by_product(row: dict[str, str]) -> Iterator[tuple[str, int]]:
    yield row["product"], int(row["quantity"])


def sales_in(lines: Iterable[str]) -> Iterator[dict[str, str]]:
    """Rather than csv.DictReader, which runs more Python for each row."""
    return (dict(zip(COLUMNS, row)) for row in csv.reader(lines) if row[0] != "order")  # noqa: B905


def _text(path: str, start: int, end: int) -> io.TextIOWrapper:
    with open(path, "rb") as file:
        file.seek(start)
        return io.TextIOWrapper(io.BytesIO(file.read(end - start)), "utf-8", newline="")


def fold_sales(path: str, start: int, end: int) -> Counts:
    return workloads.fold(quantity_by_product, sales_in(_text(path, start, end)))  # type: ignore[arg-type]


def fold_sales_inline(path: str, start: int, end: int) -> Counts:
    """With no mapper and no dicts."""
    out: Counts = {}
    get = out.get
    for row in csv.reader(_text(path, start, end)):
        if row[0] != "order":
            out[row[3]] = get(row[3], 0) + int(row[4])
    return out


def pairs_in(lines: Iterable[str]) -> Iterator[tuple[str, int]]:
    return (pair for row in sales_in(lines) for pair in quantity_by_product(row))


def add_value(total: int, pair: tuple[str, int]) -> int:
    return total + pair[1]


def write_log(path: Path, lines: int, seed: int) -> None:
    rng = random.Random(seed)
    with gzip.open(path, "wt", compresslevel=6) as file:
        file.writelines(
            f"192.0.2.{rng.randrange(256)} - - [01/Feb/2024:{n // 3600 % 24:02}:{n // 60 % 60:02}:"
            f'{n % 60:02} +0000] "GET /page/{int(rng.paretovariate(0.7)) % 20_000} HTTP/1.1" '
            f"{rng.choice((200, 200, 200, 304, 404))} {rng.randrange(100_000)}\n"
            for n in range(lines)
        )


def bytes_by_page(line: str) -> Iterator[tuple[tuple[str, str], int]]:
    fields = line.split()
    yield (fields[6], fields[8]), int(fields[9])


def _fold_log(path: Path) -> Counts:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return workloads.fold(bytes_by_page, file)


def logs_in_pool(pool: Executor, folder: Path) -> Counts:
    return peers.merged(pool.map(_fold_log, sorted(folder.iterdir())))


def thousand_keys(thousand: int) -> Iterator[tuple[str, int]]:
    for number in range(thousand * 1000, thousand * 1000 + 1000):
        yield f"key{number}", number
