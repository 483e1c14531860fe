"""Reduces any value to a few basic types, with nothing left out. Every output starts from those.

NumPy, pandas and Arrow are never imported here: a value can be theirs only if they are loaded.
"""

import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import ipaddress
import math
import pathlib
import sys
import types
import uuid
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence, Set, ValuesView
from typing import Any

from treadle._errors import SerializationError


@dataclasses.dataclass(frozen=True)
class Nanotime:
    """A time or a duration that is 1 to 999 nanoseconds more than Python's own type can hold."""

    base: datetime.datetime | datetime.time | datetime.timedelta
    nanoseconds: int

    def __str__(self) -> str:
        if isinstance(self.base, datetime.timedelta):
            return f"{self.base}{'' if self.base.microseconds else '.000000'}{self.nanoseconds:03}"
        text = self.base.isoformat(timespec="microseconds")
        end = text.index(".") + 7
        return f"{text[:end]}{self.nanoseconds:03}{text[end:]}"


SCALARS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, decimal.Decimal, uuid.UUID, Nanotime}
    | {datetime.date, datetime.time, datetime.datetime, datetime.timedelta}
)
BASIC = SCALARS | {list, tuple, dict}

_NUMBERS: tuple[Any, ...] = (int, float, complex, decimal.Decimal)
_WHOLE_AS_TEXT = (
    pathlib.PurePath,
    fractions.Fraction,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)
_EPOCH = datetime.datetime(1970, 1, 1)


@contextlib.contextmanager
def naming_column(name: str, *others: type[Exception]) -> Iterator[None]:
    """Reports a value that cannot be written. `others` are further errors that mean so."""
    refusals: tuple[type[Exception], ...] = (TypeError, ValueError, ArithmeticError, *others)
    try:
        yield
    except RecursionError:
        raise SerializationError(
            f"cannot write the column {name!r}: a value contains itself, or is nested too deeply"
        ) from None
    except refusals as error:
        raise SerializationError(f"cannot write the column {name!r}: {error}") from None


def simplify(value: Any) -> Any:
    """Returns a value whose type is one of `BASIC`; its members are still to be simplified.

    Raises TypeError or ValueError if there is none. An unknown object's text is no substitute,
    since that may be shortened.
    """
    if type(value) in BASIC:
        return value
    if isinstance(value, enum.Enum):
        return simplify(value.value)
    if is_a(value, "numpy", "ndarray", "generic"):
        return _from_numpy(value)
    if is_a(value, "pandas", "DataFrame", "Series"):
        return _from_pandas(value)
    if is_a(value, "pandas", "Index", "Categorical"):
        return _members(value)
    if is_a(value, "pandas", "Period", "Interval"):
        return str(value)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if is_a(value, "pyarrow", "Scalar", "Array", "ChunkedArray", "Table", "RecordBatch"):
        return _from_arrow(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _from_time(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    for number in _NUMBERS:
        if isinstance(value, number):
            return number(value)
    if isinstance(value, _WHOLE_AS_TEXT):
        return str(value)
    if isinstance(value, BaseException):
        return repr(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | range | deque | KeysView | ValuesView | ItemsView):
        return list(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if hasattr(value, "tolist") and not isinstance(value, type):  # Other libraries' arrays.
        return simplify(value.tolist())
    raise TypeError(
        f"no output has a form for the type {type(value).__name__}; "
        "convert it to text, a number, a list or a dict"
    )


def is_array(value: object) -> bool:
    """Whether it is some library's array or table."""
    return any(hasattr(type(value), name) for name in ("tolist", "to_pylist", "to_numpy")) and (
        hasattr(value, "__len__") and not isinstance(value, str | bytes)
    )


def is_a(value: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, it) for it in classes))


def _from_time(value: Any) -> object:
    """For subclasses, such as pandas' Timestamp and Timedelta."""
    base: Any
    if isinstance(value, datetime.timedelta):
        base = datetime.timedelta(value.days, value.seconds, value.microseconds)
        return _with_nanoseconds(base, getattr(value, "nanoseconds", 0))
    if isinstance(value, datetime.datetime):
        day = datetime.date(value.year, value.month, value.day)
        base = datetime.datetime.combine(day, value.timetz())
    elif isinstance(value, datetime.time):
        base = datetime.datetime.combine(_EPOCH, value).timetz()
    else:
        return datetime.date(value.year, value.month, value.day)
    return _with_nanoseconds(base, getattr(value, "nanosecond", 0))


def _with_nanoseconds(base: Any, nanoseconds: int) -> object:
    return Nanotime(base, nanoseconds) if nanoseconds else base


def _from_numpy(value: Any) -> object:
    kind = value.dtype.kind
    if value.ndim:
        if kind not in "mMV":
            return value.tolist()
        # `tolist` would make bare integers of some times, and drop the names of a record's fields.
        return [value[index] for index in range(len(value))]
    if value is getattr(sys.modules.get("numpy.ma"), "masked", None):
        return None
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if is_a(value, "numpy", "ndarray"):
        return simplify(value[()])
    if kind in "mM":
        return _from_numpy_time(value)
    if not is_a(item := value.item(), "numpy", "generic"):
        return item
    nearest = complex(item) if kind == "c" else float(item)
    if nearest != item and item == item:
        raise ValueError(f"{item!r} has more digits than a float")
    return nearest


def _from_numpy_time(value: Any) -> object:
    unit, step = sys.modules["numpy"].datetime_data(value.dtype)
    if not isinstance(item := value.item(), int):
        return item
    if unit != "ns":
        raise ValueError(f"{value!r} is out of the range, or in no unit, of Python's times")
    microseconds, nanoseconds = divmod(item * step, 1000)
    span = datetime.timedelta(microseconds=microseconds)
    return _with_nanoseconds(span if value.dtype.kind == "m" else _EPOCH + span, nanoseconds)


def _from_pandas(value: Any) -> object:
    """The index is kept unless it only numbers the rows."""
    index = value.index
    is_numbering = index.names == [None] and list(index) == list(range(len(index)))
    if value.ndim == 2:
        frame = value if is_numbering else value.reset_index()
        columns = [_members(column) for _, column in frame.items()]
        return _records(list(frame.columns), list(zip(*columns, strict=True)))
    if is_numbering:
        return _members(value)
    pairs = zip(_members(index), _members(value), strict=True)
    return dict(pairs) if index.is_unique else list(pairs)


def _members(series: Any) -> list[Any]:
    """pandas marks a missing value with NaN, also among strings."""
    return [None if type(it) is float and math.isnan(it) else it for it in series]


def _from_arrow(value: Any) -> object:
    arrow = sys.modules["pyarrow"]
    if isinstance(value, arrow.Table | arrow.RecordBatch):
        return _records(value.schema.names, list(zip(*value.columns, strict=True)))
    if not isinstance(value, arrow.Scalar):
        return list(value)
    if not value.is_valid or getattr(value.type, "unit", None) != "ns":
        return simplify(value.as_py())
    microseconds, nanoseconds = divmod(value.value, 1000)
    base = arrow.scalar(microseconds, in_microseconds(value.type)).as_py()
    return _with_nanoseconds(base, nanoseconds)


def in_microseconds(kind: Any) -> Any:
    """Arrow's type for the same timestamps, times or durations, in Python's unit."""
    arrow = sys.modules["pyarrow"]
    if arrow.types.is_timestamp(kind):
        return arrow.timestamp("us", kind.tz)
    return (arrow.time64 if arrow.types.is_time(kind) else arrow.duration)("us")


def _records(names: Sequence[Any], rows: Sequence[Sequence[Any]]) -> list[dict[Any, Any]]:
    if len(set(names)) < len(names):
        raise ValueError("a table in it has two columns of the same name")
    return [dict(zip(names, row, strict=True)) for row in rows]
