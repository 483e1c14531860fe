"""Everyday work."""

import asyncio
import collections
import contextlib
import csv
import datetime
import decimal
import functools
import hashlib
import io
import json
import pathlib
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import types
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .cases import over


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
