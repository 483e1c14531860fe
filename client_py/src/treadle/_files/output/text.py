"""Values as JSON and as text."""

import datetime
import decimal
import itertools
import json
import math
import re
import uuid
from collections.abc import Callable, Collection
from typing import Any

from .values import SCALARS, Nanotime, simplify

_NATIVE = {type(None), bool, int, float, str}
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")


def to_text(scalar: object) -> str:
    """All of a simplified value that is no container."""
    return scalar.isoformat() if isinstance(scalar, datetime.date | datetime.time) else str(scalar)


def _refuse(scalar: object) -> object:
    what = scalar if isinstance(scalar, float) else f"a {type(_base(scalar)).__name__} value"
    raise TypeError(f"JSON has no form for {what}; convert it, or write Parquet")


def _base(scalar: object) -> object:
    return scalar.base if isinstance(scalar, Nanotime) else scalar


def to_jsonable(value: object, otherwise: Callable[[object], object] = _refuse) -> object:
    """`otherwise` gets what JSON lacks: NaN, infinities, bytes, durations and complex numbers."""
    simple = simplify(value)
    kind = type(simple)
    if kind in _NATIVE:
        return simple if kind is not float or math.isfinite(simple) else otherwise(simple)
    if kind is dict:
        names = [simplify(name) for name in simple]
        members = [to_jsonable(member, otherwise) for member in simple.values()]
        if all(type(name) is str for name in names) and len(set(names)) == len(names):
            return dict(zip(names, members, strict=True))
        # As an object's names, 1 and "1" would be the same.
        return list(zip([to_jsonable(name, otherwise) for name in names], members, strict=True))
    if kind not in SCALARS:
        return [to_jsonable(member, otherwise) for member in simple]
    if isinstance(_base(simple), datetime.date | datetime.time | decimal.Decimal | uuid.UUID):
        return to_text(simple)
    return otherwise(simple)


def to_json(values: Collection[Any]) -> list[str]:
    """The JSON of each value."""
    kinds = set(map(type, values))
    if kinds == {str}:
        return list(map(json.encoder.encode_basestring, values))
    if kinds == {int} or (kinds == {float} and all(map(math.isfinite, values))):
        return list(map(repr, values))
    return list(map(_ENCODER.encode, values if _is_json(values) else map(to_jsonable, values)))


def _is_json(values: Collection[Any], depth: int = 8) -> bool:
    """Whether `to_jsonable` would change nothing, which this finds out much sooner."""
    kinds = set(map(type, values))
    if float in kinds and not all(map(math.isfinite, (it for it in values if type(it) is float))):
        return False
    if kinds <= _NATIVE:
        return True
    if not depth or not kinds <= _NATIVE | {list, tuple, dict}:
        return False
    # Each container once, or those that contain themselves would multiply at each level.
    containers = {id(it): it for it in values if type(it) not in _NATIVE}.values()
    dicts = [it for it in containers if type(it) is dict]
    if not set(map(type, itertools.chain.from_iterable(dicts))) <= {str}:
        return False
    members = (it.values() if type(it) is dict else it for it in containers)
    return _is_json(list(itertools.chain.from_iterable(members)), depth - 1)


def encode_json(text: str) -> bytes:
    """As UTF-8, with surrogates escaped."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        if found := _SURROGATE_PAIR.search(text):
            raise ValueError(f"JSON would read {found[0]!a} as one character") from None
        return text.encode(errors="backslashreplace")  # Which is JSON's own escape.
