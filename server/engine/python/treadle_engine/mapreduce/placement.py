"""Hashes general keys alike on every host, where Python's own hashes follow seeds and addresses.

Each key is brought to a plain form, such that equal keys have equal forms and a plain key
stands for itself. That takes knowing what a key can equal, so it goes by whose `__eq__` it has.
"""

import datetime
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from .pairs import NAN_KEY

_MAX_DEPTH = 16  # That of plain tuples; see mapreduce/packer.cc.

Hash = Callable[[object], int]


class _Unplaced(Exception):
    """The key may equal anything."""


def stable_hash(lookup: object, hash_plain: Hash) -> int | str:
    """Or else the name of the type that stands in the way."""
    try:
        return hash_plain(_plain_form(lookup, hash_plain, 0))
    except _Unplaced as error:
        return str(error)


def _plain_form(key: Any, hash_plain: Hash, depth: int) -> object:
    def digest(member: object) -> int:
        return hash_plain(_plain_form(member, hash_plain, 0))

    if key is None or key is NAN_KEY:
        return None if key is None else math.nan
    owner = next(each for each in type(key).__mro__ if "__eq__" in vars(each))
    if owner is tuple:
        members = tuple.__iter__(key)
        if depth == _MAX_DEPTH:
            return digest(tuple(members))
        return tuple(_plain_form(member, hash_plain, depth + 1) for member in members)
    if owner is frozenset:
        return sum(map(digest, frozenset.__iter__(key)))
    if owner is object:  # It equals only itself, as a class or an enum's member does.
        name = getattr(key, "_name_", None) or getattr(key, "__qualname__", None)
        return name if type(name) is str else type(key).__name__
    if (fields := _compared_fields(owner)) is not None:
        return digest(tuple(getattr(key, name) for name in fields))
    if convert := _CONVERSIONS.get((owner.__module__.partition(".")[0], owner.__name__)):
        return convert(key)
    numpy: Any = sys.modules.get("numpy")
    is_scalar = numpy and owner.__module__ == "numpy" and isinstance(key, numpy.generic)
    if is_scalar and key.dtype.kind in "biufcSU" and not isinstance(key.item(), numpy.generic):
        return _plain_form(key.item(), hash_plain, depth)
    raise _Unplaced(type(key).__qualname__)


@functools.lru_cache(256)
def _compared_fields(owner: type) -> list[str] | None:
    """Of a dataclass whose `__eq__` was generated."""
    code = getattr(vars(owner)["__eq__"], "__code__", None)
    if "__dataclass_fields__" not in vars(owner) or code is None:
        return None
    # Python 3.10 has no such name, but only generated code has that file.
    name = getattr(code, "co_qualname", "__create_fn__." * (code.co_filename == "<string>"))
    if not name.startswith("__create_fn__."):
        return None
    import dataclasses

    return [it.name for it in dataclasses.fields(owner) if it.compare and it.hash is not False]


def _number(key: Any) -> object:
    """The int or float that it equals; or else its hash, which has no seed."""
    if key != key:
        return math.nan
    if key.imag:
        return hash(key)
    key = key.real
    for kind in (int, float):
        try:
            if (plain := kind(key)) == key:
                return plain
        except OverflowError:
            continue
    return hash(key)


def _time(key: Any) -> object:
    """One with a zone is hashed by integers alone."""
    if key.utcoffset() is not None:
        return hash(key)
    return key.hour, key.minute, key.second, key.microsecond


def _datetime(key: Any) -> object:
    """The plain one that it equals, which is naive or in UTC."""
    naive = datetime.datetime.combine(key.date(), key.time()).replace(fold=0)
    offset = naive.replace(tzinfo=key.tzinfo).utcoffset()
    try:
        return naive if offset is None else (naive - offset).replace(tzinfo=datetime.timezone.utc)
    except OverflowError:
        return hash(key)


_CONVERSIONS: dict[tuple[str, str], Callable[[Any], object]] = {
    ("builtins", "str"): str.__str__,
    ("builtins", "bytes"): lambda key: bytes(memoryview(key)),
    ("builtins", "int"): int.__int__,
    ("builtins", "float"): float.__float__,
    ("builtins", "complex"): _number,
    ("fractions", "Fraction"): _number,
    ("decimal", "Decimal"): _number,
    ("datetime", "date"): lambda key: datetime.date(key.year, key.month, key.day),
    ("datetime", "datetime"): _datetime,
    ("datetime", "time"): _time,
    ("datetime", "timedelta"): lambda key: datetime.timedelta(
        key.days, key.seconds, key.microseconds
    ),
    ("uuid", "UUID"): lambda key: key.int,
    ("pathlib", "PurePath"): lambda key: str(key).lower(),
}
