"""Eight MapReduce jobs as users write them, their seeded inputs, and the hand-written peers."""

import collections
import datetime
import json
import operator
import os
import random
import re
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

Pairs = Iterator[tuple[Any, Any]]
Mapper = Callable[[str], Iterable[tuple[Any, Any]]]
Combine = Callable[[Any, Any], Any] | None
Work = tuple[str, Mapper, Combine]

REQUEST = re.compile(r'(\S+) \S+ \S+ \[([^\]]+)\] "(\w+) (\S+) [^"]*" (\d+) (\d+)')
TOKEN = re.compile(r"\w+")


def term_lengths(line: str) -> Pairs:
    for term in line.lower().split():
        yield term, len(term)


def tokens(line: str) -> list[tuple[str, int]]:
    return [(token, 1) for token in TOKEN.findall(line.lower())]


def bytes_by_url(line: str) -> Pairs:
    request: Any = REQUEST.match(line)
    yield (request[4], int(request[5])), int(request[6])


def spend_by_user(line: str) -> Pairs:
    event = json.loads(line)
    yield event["user"], event["amount"]


def sum_and_count(line: str) -> Pairs:
    shop, _, amount, _ = line.split(",")
    yield shop, (float(amount), 1)


def add_both(a: tuple[float, int], b: tuple[float, int]) -> tuple[float, int]:
    return a[0] + b[0], a[1] + b[1]


def customers_by_shop(line: str) -> Pairs:
    shop, customer, _, _ = line.split(",")
    yield shop, {customer}


def sales_by_day(line: str) -> Pairs:
    shop, _, _, day = line.split(",")
    yield (datetime.date.fromisoformat(day), shop), 1


def shops_by_customer(line: str) -> Pairs:
    shop, customer, _, _ = line.split(",")
    yield customer, shop


# Name: input file, mapper, combine.
JOBS: dict[str, Work] = {
    "accented words": ("accents", term_lengths, operator.add),
    "real text, regex": ("source", tokens, operator.add),
    "web log, tuple keys": ("log", bytes_by_url, operator.add),
    "JSON, float sums": ("events", spend_by_user, operator.add),
    "mean by key": ("sales", sum_and_count, add_both),
    "distinct by key": ("sales", customers_by_shop, operator.ior),
    "date keys": ("sales", sales_by_day, operator.add),
    "group into lists": ("sales", shops_by_customer, None),
}


def write_inputs(folder: str) -> None:
    """Amounts are quarters, so that float sums are exact in any order."""
    rng = random.Random(7)
    pick = rng.randrange

    def skewed(shape: float, count: int) -> int:
        return int(rng.paretovariate(shape)) % count

    def write(name: str, count: int, line: Callable[[], str]) -> None:
        Path(folder, name).write_text("".join(line() + "\n" for _ in range(count)), "utf-8")

    def request() -> str:
        url = f"/shop/products/category/item-{skewed(0.4, 20_000)}?ref=home"
        status = rng.choice((200, 200, 200, 404, 500))
        when = "01/Mar/2026:10:00:00 +0000"
        return f'192.0.2.{pick(255)} - - [{when}] "GET {url} HTTP/1.1" {status} {pick(90_000)}'

    def event() -> str:
        user = f"user-{pick(50_000):08}@example.org"
        return json.dumps(
            {"user": user, "amount": pick(40_000) / 4, "tags": ["a", "b"], "ok": True}
        )

    def sale() -> str:
        day = f"2026-{pick(1, 13):02}-{pick(1, 4):02}"
        return f"shop{pick(2000)},c{pick(100_000)},{pick(40_000) / 4},{day}"

    write("accents", 600_000, lambda: " ".join(f"Té{skewed(0.3, 90_000)}" for _ in range(9)))
    write("log", 1_000_000, request)
    write("events", 600_000, event)
    write("sales", 1_500_000, sale)
    root = Path(sysconfig.get_path("stdlib"))
    left_out = {"site-packages", "test"}
    paths = [p for p in sorted(root.rglob("*.py")) if not left_out & set(p.relative_to(root).parts)]
    Path(folder, "source").write_text("".join(p.read_text("utf-8") for p in paths) * 2, "utf-8")


def read_part(path: str, part: int, parts: int) -> list[str]:
    size = os.path.getsize(path)
    with open(path, "rb") as file:

        def edge(number: int) -> int:
            file.seek(size * number // parts)
            if 0 < number < parts:
                file.readline()
            return file.tell()

        end, start = edge(part + 1), edge(part)
        return file.read(end - start).decode().split("\n")[:-1]


def fold_part(path: str, mapper: Mapper, combine: Combine, part: int, parts: int) -> dict[Any, Any]:
    """One worker of the peer. With one part it is the sequential loop."""
    lines = read_part(path, part, parts)
    out: dict[Any, Any] = collections.defaultdict(list) if combine is None else {}
    get = out.get
    if combine is None:
        for line in lines:
            for key, value in mapper(line):
                out[key].append(value)
    elif combine is operator.add:
        for line in lines:
            for key, value in mapper(line):
                out[key] = get(key, 0) + value
    else:
        for line in lines:
            for key, value in mapper(line):
                old = get(key)
                out[key] = value if old is None else combine(old, value)
    return out


def on_pool(
    pool: Executor, parts: int, path: str, mapper: Mapper, combine: Combine
) -> dict[Any, Any]:
    futures = [pool.submit(fold_part, path, mapper, combine, part, parts) for part in range(parts)]
    total = futures[0].result()
    combine = combine or operator.iadd
    for future in futures[1:]:
        for key, value in future.result().items():
            old = total.get(key)
            total[key] = value if old is None else combine(old, value)
    return total


def mapper_alone(path: str, mapper: Mapper, part: int, parts: int) -> None:
    """One worker of the floor."""
    for line in read_part(path, part, parts):
        for _ in mapper(line):
            pass
