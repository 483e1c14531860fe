"""Failures. The first item that fails is the only one."""

import json
import pathlib

from .cases import over
from .everyday import recurse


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
