"""Jobs that check whether the tuning is general. Do not tune the engine on them."""

import dataclasses
import datetime
import json
import operator
import re
import urllib.parse

from .ordinary_jobs import REQUEST, Pairs, Work

DEFINITION = re.compile(r"\s*(def|class)\s+(\w+)")
CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопярстувшжыз")


@dataclasses.dataclass(frozen=True)
class Sale:
    shop: str
    amount: float


def cyrillic_trigrams(line: str) -> Pairs:
    for word in line.lower().translate(CYRILLIC).split()[:3]:
        for at in range(min(len(word) - 2, 4)):
            yield word[at : at + 3], 1


def first_purchase(line: str) -> Pairs:
    _, customer, _, day = line.split(",")
    yield customer, datetime.date.fromisoformat(day)


def taxed_revenue(line: str) -> list[tuple[str, float]]:
    shop, _, amount, _ = line.split(",")
    sale = Sale(shop, float(amount))
    return [(sale.shop, sale.amount * 1.25)]


def sizes_by_path(line: str) -> Pairs:
    if request := REQUEST.match(line):
        yield urllib.parse.urlsplit(request[4]).path, (int(request[5]), int(request[6]))


def amount_range(line: str) -> Pairs:
    event = json.loads(line)
    for tag in event["tags"]:
        yield (tag, event["user"][:11]), (event["amount"], event["amount"])


def widen(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    return min(a[0], b[0]), max(a[1], b[1])


def definitions(line: str) -> list[tuple[bytes, int]]:
    found = DEFINITION.match(line)
    return [(found[2].encode(), len(line))] if found else []


JOBS: dict[str, Work] = {
    "Cyrillic trigrams": ("source", cyrillic_trigrams, operator.add),
    "the earliest date": ("sales", first_purchase, min),
    "a dataclass for each row": ("sales", taxed_revenue, operator.add),
    "tuples grouped by path": ("log", sizes_by_path, None),
    "a range by a custom combine": ("events", amount_range, widen),
    "few lines match": ("source", definitions, max),
}
