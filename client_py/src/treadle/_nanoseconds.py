"""Times with digits below the microsecond, as Parquet has them and Python's own types cannot.

Each is its standard type with three more digits, in an attribute named as pandas names it. Stored
results name these classes, so they stay here.
"""

import datetime
import operator
import re
from collections.abc import Callable
from typing import Any

_MICROSECOND = datetime.timedelta(microseconds=1)


def with_nanoseconds(value: Any, nanoseconds: int) -> Any:
    """A plain datetime, time or timedelta, so much later or longer. It stays plain if it can."""
    microseconds, extra = divmod(nanoseconds, 1000)
    if microseconds:
        value += microseconds * _MICROSECOND
    if not extra:
        return value
    kind = next(each for each in (Datetime, Time, Timedelta) if type(value) is each.PLAIN)
    exact = _copy_as(kind, value)
    exact._extra = extra
    return exact


def _copy_as(kind: Any, value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        return kind(value.days, value.seconds, value.microseconds)
    day = (value.year, value.month, value.day) if isinstance(value, datetime.date) else ()
    clock = value.hour, value.minute, value.second, value.microsecond, value.tzinfo
    return kind(*day, *clock, fold=value.fold)


def _split(value: Any) -> tuple[Any, int]:
    return (_copy_as(value.PLAIN, value), value._extra) if isinstance(value, _Exact) else (value, 0)


def _comparison(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        if not isinstance(other, self.PLAIN):
            return NotImplemented
        return holds(_split(self), _split(other))

    return compare


def _sum(left: Any, right: Any, sign: int) -> Any:
    (first, ours), (second, theirs) = _split(left), _split(right)
    return with_nanoseconds(first + second if sign > 0 else first - second, ours + sign * theirs)


class _Exact:
    PLAIN: type
    _extra = 0

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __hash__(self) -> int:
        plain, extra = _split(self)
        return hash((plain, extra) if extra else plain)

    def __reduce_ex__(self, protocol: object) -> Any:
        return with_nanoseconds, _split(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def __add__(self, other: Any) -> Any:
        return _sum(self, other, 1)

    def __radd__(self, other: Any) -> Any:
        return _sum(other, self, 1)

    def __sub__(self, other: Any) -> Any:
        return _sum(self, other, -1)

    def __rsub__(self, other: Any) -> Any:
        return _sum(other, self, -1)


class _OnClock(_Exact):
    @property
    def nanosecond(self) -> int:
        return self._extra

    def isoformat(self, *arguments: Any, **options: Any) -> str:
        plain, extra = _split(self)
        is_dated = isinstance(plain, datetime.date)
        if not extra or "timespec" in options or len(arguments) > is_dated:
            return str(plain.isoformat(*arguments, **options))
        text = plain.isoformat(*arguments, **options, timespec="microseconds")
        return re.sub(r"(?<=\.\d{6})", f"{extra:03}", text, count=1)

    def replace(self, *arguments: Any, **fields: Any) -> Any:
        """Setting the microsecond sets the whole fraction."""
        plain, extra = _split(self)
        return with_nanoseconds(
            plain.replace(*arguments, **fields), 0 if "microsecond" in fields else extra
        )


class Datetime(_OnClock, datetime.datetime):
    PLAIN = datetime.datetime

    def astimezone(self, tz: datetime.tzinfo | None = None) -> Any:
        plain, extra = _split(self)
        return with_nanoseconds(plain.astimezone(tz), extra)


class Time(_OnClock, datetime.time):
    PLAIN = datetime.time


class Timedelta(_Exact, datetime.timedelta):
    PLAIN = datetime.timedelta

    @property
    def nanoseconds(self) -> int:
        return self._extra

    def _total(self) -> int:
        return int(_split(self)[0] // _MICROSECOND) * 1000 + self._extra

    def total_seconds(self) -> float:
        return self._total() / 10**9

    def __bool__(self) -> bool:
        return bool(self._total())

    def __neg__(self) -> Any:
        return with_nanoseconds(datetime.timedelta(), -self._total())

    def __abs__(self) -> Any:
        return -self if self.days < 0 else self

    def __mul__(self, factor: float) -> Any:
        return with_nanoseconds(datetime.timedelta(), round(self._total() * factor))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, datetime.timedelta):
            plain, extra = _split(other)
            return self._total() / (plain // _MICROSECOND * 1000 + extra)
        return with_nanoseconds(datetime.timedelta(), round(self._total() / other))

    def __str__(self) -> str:
        whole = datetime.timedelta(self.days, self.seconds)
        return f"{whole}.{self.microseconds:06}{self._extra:03}"
