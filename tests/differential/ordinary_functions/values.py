"""Values that must arrive as they are."""

import array
import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import math
import pathlib
import re
import typing
import uuid

import numpy as np

from .cases import add, identity

Point = collections.namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1
    GREEN = 2


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Name(str):
    pass


class Row(dict):
    pass


class Span(typing.NamedTuple):
    start: int
    end: int = 0


@dataclasses.dataclass
class Order:
    customer: str
    amounts: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, slots=True)
class Cell:
    row: int
    colour: Colour


UTC_PLUS_2 = datetime.timezone(datetime.timedelta(hours=2), "EET")
VALUES = {
    "integers": [0, -1, True, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**40],
    "floats": [0.0, -0.0, 1.0, 5e-324, 0.1, math.inf, math.nan, 1 - 2j],
    "text": ["", "a\0b", "é", "😀", "\udc80", "x" * 200_000, Name("Ann")],
    "bytes": [b"", b"\0\xff", bytearray(b"ab"), bytes(200_000), array.array("h", [1, -2])],
    "nothing": [None, (), [], {}, set(), frozenset(), ..., range(0)],
    "containers": [(1, [2, {3: (4,)}]), {"b": 1, "a": 2}, {1: 1, "1": 2}, {1, 2}, slice(1, None)],
    "collections": [
        collections.OrderedDict(b=1, a=2),
        collections.defaultdict(list, a=[1]),
        collections.Counter("abca"),
        collections.deque([1, 2], maxlen=2),
        Row(a=1),
    ],
    "records": [Point(1, 2), Span(1), Order("Ann", [1]), Cell(1, Colour.RED), Access(3), Order],
    "exact_numbers": [decimal.Decimal("1.10"), decimal.Decimal("-0"), fractions.Fraction(1, 3)],
    "times": [
        datetime.date.min,
        datetime.datetime(2024, 10, 27, 2, 30, fold=1),
        datetime.datetime(2024, 1, 1, tzinfo=UTC_PLUS_2),
        datetime.time(1, 2, 3, 4),
        datetime.timedelta(-1, 1, 1),
    ],
    "other_values": [uuid.UUID(int=7), pathlib.PurePosixPath("a/b"), re.compile("a+", re.I)],
    "numpy_scalars": [np.float64(1), np.float32(0.1), np.int8(-1), np.True_, np.str_("a")],
    "arrays": [
        np.array(3),
        np.empty((0, 2)),
        np.arange(10)[::-3],
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.arange(3, dtype="f2"),
        np.arange(40_000),
    ],
    "other_arrays": [
        np.array(["a", "bc"]),
        np.array([{"a": 1}, None]),
        np.array([(1, 2.0)], dtype=[("n", "i4"), ("x", "f4")]),
        np.array(["2024-01-01", "NaT"], "datetime64[ns]"),
        np.ma.array([1, 2], mask=[False, True], fill_value=9),
    ],
}
for name, values in VALUES.items():
    add(name, identity, functools.partial(copy.deepcopy, values))
