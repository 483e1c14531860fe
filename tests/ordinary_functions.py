"""Functions that users might write, each with its items, for test_differential.py.

To add one, put `@over(item, ...)` above it. Its result must not depend on which items its worker
had before. This module also travels to the engine as a user's own, so it imports no test code.
"""

import array
import asyncio
import collections
import contextlib
import copy
import csv
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import hashlib
import heapq
import io
import itertools
import json
import math
import operator
import os
import pathlib
import pickle
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import types
import typing
import uuid
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

CASES = {}
"""By name: a function, and another that makes its items afresh."""


def add(name, function, make_items):
    CASES[name] = function, make_items


def over(*items):
    def register(function):
        add(function.__name__, function, lambda: copy.deepcopy(items))
        return function

    return register


def identity(item):
    return item


# Values that must arrive as they are.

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


# Everyday work.


@over("The cat, the hat.", "", "Éa éa")
def count_words(line):
    return collections.Counter(re.findall(r"\w+", line.lower()))


@over('{"a": [1, 2.5, null]}', "1e400", '"\\ud83d"')
def parse_json(text):
    return json.loads(text)


@over('a,"b,c"\r\n1,2', "")
def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


@over("01/Feb/2024:10:00:00 +0100", "29/Feb/2024:23:59:59 -0800")
def parse_time(text):
    return datetime.datetime.strptime(text, "%d/%b/%Y:%H:%M:%S %z")


@over(b"", b"abc" * 1000)
def digest(data):
    return hashlib.sha256(data).hexdigest(), zlib.decompress(zlib.compress(data)) == data


@over(1, 3, 7)
def divide_exactly(n):
    with decimal.localcontext(prec=5):
        short = decimal.Decimal(1) / n
    return short, decimal.Decimal(1) / n


@over(0, 1, 2)
def draw_from_own_generators(seed):
    return random.Random(seed).random(), np.random.default_rng(seed).integers(100, size=3)


@over(0, 30, 60)
@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@over(0, 700)
def recurse(depth):
    return depth and 1 + recurse(depth - 1)


@over(3, 4)
def query(n):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table t (n)")
        database.executemany("insert into t values (?)", zip(range(n)))
        return database.execute("select sum(n), count(*) from t").fetchone()


@over("a", "é\n")
def use_a_temporary_file(text):
    with tempfile.TemporaryDirectory() as folder:
        (path := pathlib.Path(folder, "a.txt")).write_text(text)
        return path.read_bytes()


@over(0, 3)
def run_a_program(status):
    done = subprocess.run(["sh", "-c", f"echo hi; exit {status}"], capture_output=True)
    return done.returncode, done.stdout


@over(1, 5)
def use_threads(n):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(fibonacci, range(n)))


@over(1, 3)
def run_an_event_loop(n):
    async def main():
        return await asyncio.gather(*(asyncio.sleep(0, each) for each in range(n)))

    return asyncio.run(main())


@over("a", "b")
def catch_a_warning(text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.warn(text, stacklevel=1)
    return [str(each.message) for each in caught]


@over(2, 3)
def solve(n):
    return np.linalg.solve(2 * np.eye(n), np.arange(n))


@over("colorsys", "sched")
def import_a_module(name):
    class Lazy(type(sys)):
        pass

    modules = __import__(name), type(sys)(name), Lazy(name)
    return [(type(it) is types.ModuleType, isinstance(it, type(sys))) for it in modules]


# Classes and other callables.


@over(Order("Ann", [1, 2]), Point(1, 2), Colour.GREEN, Cell(1, Colour.RED))
def match_classes(item):
    match item:
        case Order(customer, amounts):
            return dataclasses.asdict(dataclasses.replace(item, amounts=[customer, *amounts]))
        case Point(x, y):
            return item._replace(x=x + y)
        case Cell():
            return item in {Cell(1, Colour.RED)}
    return item is Colour.GREEN


@functools.singledispatch
def kind_of(item):
    return "other"


@kind_of.register
def _(item: Order):
    return "order"


add("single_dispatch", kind_of, lambda: [1, Order("Ann")])


@over(Order("Ann", [1]), Colour.RED, Point(1, 2))
def copy_deeply(item):
    return copy.deepcopy(item) == item


@over([1], {"a": 2})
def pickle_plain_values(item):
    return pickle.loads(pickle.dumps(item))


class Scaler:
    def __init__(self, factor):
        self.factor = factor
        self._lock = threading.Lock()

    def __getstate__(self):
        return self.factor

    def __setstate__(self, factor):
        self.__init__(factor)

    def __call__(self, n):
        with self._lock:
            return n * self.factor


class Shifted(Scaler):
    def shift(self, n):
        return super().__call__(n) + 1

    @classmethod
    def named(cls, n):
        return f"{cls.__name__} {n}"


add("callable_object", Scaler(3), lambda: range(3))
add("bound_method", Shifted(3).shift, lambda: range(5, 0, -2))
add("class_method", Shifted.named, lambda: [1])
add("class", Order, lambda: ["Ann", "Bob"])
add("partial", functools.partial(int, base=2), lambda: ["10", "11"])
add("built_in", str.split, lambda: ["a b", ""])
add("item_getter", operator.itemgetter(1, 0), lambda: [(1, 2), "ab"])
add("ufunc", np.sqrt, lambda: np.arange(4.0).reshape(2, 2))
add("no_items", identity, list)


# Values that change, or that are used twice.


@over(*[[0]] * 5)
def change_the_item(item):
    item.append(1)
    return item


@over([3, 1, 2], np.array([3, 1, 2]), np.arange(40_000)[::-1].copy(), bytearray(b"cab"))
def overwrite_the_item(item):
    item[0] = item[-1]
    return item


@over([5, 1, 4], [2])
def empty_the_item(heap):
    heapq.heapify(heap)
    return [heapq.heappop(heap) for _ in range(len(heap))]


def one_object_changing(value):
    for n in range(5):
        value[0] = n
        yield value


add("reused_dict", identity, lambda: one_object_changing({}))
add("reused_array", identity, lambda: one_object_changing(np.zeros(3)))
add("reused_row", identity, lambda: ((row,) for row in one_object_changing([0])))


class Scratch:
    def __init__(self, size):
        self.buffer = np.empty(size)

    def fill(self, n):
        self.buffer[:] = n
        return self.buffer

    def total(self, n):
        self.buffer[:] = n
        let_others_run()
        return self.buffer.sum()


add("reused_result", Scratch(100).fill, lambda: range(20))


@over(([1],) * 2, ([1], [1]), (np.ones(2),) * 2)
def see_aliases(pair):
    return pair[0] is pair[1]


@over(1, 2)
def return_aliases(n):
    inner = [n]
    return [inner, inner, {"again": inner}]


@over(1, 2)
def return_a_cycle(n):
    node = {"n": n}
    node["self"] = node
    return node


@over([1, 2], [3])
def use_up_an_iterator(item):
    return list(itertools.pairwise(iter(item))), iter(item)


# State that a process would have to itself. What could affect other cases is set back.


def let_others_run():
    time.sleep(0.001)


add("large_scratch_array", Scratch(100_000).total, lambda: range(6))


@over(*range(8))
def seed_the_global_generators(seed):
    random.seed(seed)
    np.random.seed(seed)
    let_others_run()
    return random.random(), random.gauss(), np.random.rand(2), np.random.normal()


@over(*range(1, 9))
def set_the_precision(digits):
    context = decimal.getcontext()
    before, context.prec = context.prec, digits
    let_others_run()
    third = decimal.Decimal(1) / 3
    context.prec = before
    return third


@over(*["raise", "ignore"] * 4)
def set_numpys_errors(action):
    before = np.seterr(divide=action)
    let_others_run()
    try:
        return np.ones(1) / 0
    except FloatingPointError as error:
        return error
    finally:
        np.seterr(**before)


@over(*range(1, 9))
def set_numpys_printing(digits):
    with np.printoptions(precision=digits):
        let_others_run()
        return str(np.ones(1) / 3)


@over(*"abcdef")
def set_a_variable(value):
    os.environ["ORDINARY"] = value
    inherited = subprocess.check_output("echo $ORDINARY", shell=True)
    return inherited, os.getenv("ORDINARY"), os.environ.pop("ORDINARY")


@over(*range(8))
def capture_what_is_printed(n):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        let_others_run()
        print(n)
    return text.getvalue()


# Failures. The first item that fails is the only one.


class Refused(Exception):
    def __init__(self, customer, code):
        super().__init__(customer, code)
        self.code = code


@over(1, 0, 2)
def divide(n):
    return 1 / n


@over("a", "b")
def look_up(key):
    return {"a": 1}[key]


@over("/no/such/file")
def open_a_missing_file(path):
    return pathlib.Path(path).read_text()


@over("1", "{")
def parse_bad_json(text):
    return json.loads(text)


@over(b"a", b"\xff")
def decode(data):
    return data.decode()


@over("Ann")
def raise_own_exception(customer):
    raise Refused(customer, 402)


@over(2)
def raise_a_group(n):
    raise ExceptionGroup("several", [ValueError(each) for each in range(n)])


@over(1)
def time_out(n):
    raise TimeoutError(n)


@over(1, -1)
def assert_positive(n):
    assert n > 0, "not positive"


@over(1, 2)
def return_an_exception(n):
    return ValueError(n)


@over(0)
def recurse_without_end(n):
    try:
        return recurse(-1)
    except RecursionError:
        return "caught"
