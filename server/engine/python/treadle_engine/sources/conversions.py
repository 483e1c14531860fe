"""Converts a CSV cell's text to the type that the user asked for."""

import datetime
import decimal
import re
import sys
from collections.abc import Callable

from treadle._nanoseconds import with_nanoseconds

Conversion = Callable[[str], object]

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.000\s*")
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d+)")


def _ungrouped(text: str) -> str:
    """Python's numbers may have underscores; a cell such as `2024_01` is a name."""
    if "_" in text:
        raise ValueError(text)
    return text


def _to_int(text: str) -> int:
    """pandas writes integers as `1.0` if their column has a gap. But `1.000` may be a thousand."""
    whole, point, fraction = _ungrouped(text).partition(".")
    if point and (fraction.rstrip().strip("0") or whole[-1:].isspace()):
        raise ValueError(text)
    if len(fraction) > 2 and _THOUSANDS.fullmatch(text):
        raise ValueError(text)
    return int(whole)


def _to_float(text: str) -> float:
    return float(_ungrouped(text))


def _to_decimal(text: str) -> decimal.Decimal:
    return decimal.Decimal(_ungrouped(text))


def _to_bool(text: str) -> bool:
    return _TRUTHS[text.strip().lower()]


def _in_plain_form(text: str) -> str:
    """Python 3.10 reads dates and times only as it writes them."""
    if sys.version_info >= (3, 11):
        return text
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)(?=$|\D)", r"\1-\2-\3", text)
    text = re.sub(r"(?<=^.{11})(\d\d)(\d\d)(\d\d)", r"\1:\2:\3", re.sub("Z$", "+00:00", text))
    text = re.sub(r"(:.*[-+]\d\d)(\d\d)?$", lambda it: f"{it[1]}:{it[2] or '00'}", text)
    return re.sub(r"(?<=:\d\d)[.,](\d+)", lambda it: f".{it[1]:0<6.6}", text)


def _to_date(text: str) -> datetime.date:
    return datetime.date.fromisoformat(_in_plain_form(text.strip()))


def _to_datetime(text: str) -> object:
    """`fromisoformat` drops the digits below the microsecond."""
    moment = datetime.datetime.fromisoformat(_in_plain_form(text.strip()))
    if len(text) < 22 or not (found := _BELOW_MICROSECONDS.search(text)):
        return moment
    if len(digits := found[1].rstrip("0")) > 3:
        raise ValueError(text)
    return with_nanoseconds(moment, int(digits.ljust(3, "0")))


CONVERSIONS: dict[str, Conversion | None] = {
    "str": None,
    "int": _to_int,
    "float": _to_float,
    "bool": _to_bool,
    "Decimal": _to_decimal,
    "date": _to_date,
    "datetime": _to_datetime,
}

# Each built-in type does the same, and much faster, for text that has none of these bytes.
_BUILT_IN: dict[Conversion | None, tuple[Conversion, bytes]] = {
    _to_int: (int, b"_."),
    _to_float: (float, b"_"),
    _to_decimal: (decimal.Decimal, b"_"),
}


def fastest(convert: Conversion | None, cells: memoryview) -> Conversion | None:
    """An equal of `convert` for a column whose text, end to end, is `cells`."""
    if convert not in _BUILT_IN:
        return convert
    built_in, special = _BUILT_IN[convert]
    return convert if any(map(bytes(cells).__contains__, special)) else built_in
