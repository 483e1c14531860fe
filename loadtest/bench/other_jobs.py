"""More jobs over the inputs of `ordinary_jobs`. They have other kinds of keys and values."""

import collections
import datetime
import enum
import itertools
import json
import operator
import re
from decimal import Decimal
from typing import NamedTuple

from .ordinary_jobs import Pairs, Work

STOP_WORDS = frozenset({"self", "if", "the", "def", "return", "in", "is", "not", "a", "for"})


class Visit(NamedTuple):
    address: str
    status: int


class Size(enum.Enum):
    SMALL = enum.auto()
    LARGE = enum.auto()


def revenue_by_month(line: str) -> Pairs:
    shop, _, amount, day = line.split(",")
    yield (shop, day[:7]), Decimal(amount)


def largest_sale(line: str) -> Pairs:
    shop, customer, amount, _ = line.split(",")
    yield shop, (float(amount), customer)


def visits(line: str) -> list[tuple[Visit, int]]:
    fields = line.split()
    return [(Visit(fields[0], int(fields[-2])), 1)]


def sizes_by_weekday(line: str) -> Pairs:
    _, _, amount, day = line.split(",")
    size = Size.LARGE if float(amount) > 5000 else Size.SMALL
    yield (datetime.date.fromisoformat(day).weekday(), size), 1


def next_names(line: str) -> Pairs:
    names = [name for name in re.findall(r"[A-Za-z_]+", line) if name not in STOP_WORDS]
    return ((name, {following}) for name, following in itertools.pairwise(names))


def amounts_by_user(line: str) -> Pairs:
    event = json.loads(line)
    yield event["user"], [event["amount"]]


def three_largest(a: list[float], b: list[float]) -> list[float]:
    return sorted(a + b, reverse=True)[:3]


def statuses_by_address(line: str) -> Pairs:
    fields = line.split()
    yield fields[0], collections.Counter([fields[-2]])


JOBS: dict[str, Work] = {
    "Decimal sums": ("sales", revenue_by_month, operator.add),
    "the largest tuple": ("sales", largest_sale, max),
    "named tuple keys": ("log", visits, operator.add),
    "enums in keys": ("sales", sizes_by_weekday, operator.add),
    "sets from a generator expression": ("source", next_names, operator.ior),
    "top three by key": ("events", amounts_by_user, three_largest),
    "counters": ("log", statuses_by_address, operator.iadd),
}
