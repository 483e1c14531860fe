"""Finds the Arrow type that holds all of a column's values.

Arrow's own inference forces values into the type of the first, and so loses digits and zones.
"""

import contextlib
import datetime
import decimal
import itertools
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from .values import SCALARS, Nanotime, is_a, simplify

_NUMBER_CODES = "bBhHiIlLqQfd"  # Of the dtypes that Parquet has too.
_TYPES = {
    "bool": pa.bool_(),
    "float": pa.float64(),
    "str": pa.string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "UUID": pa.uuid() if hasattr(pa, "uuid") else pa.string(),
}


class Shape:
    """What is known of the values so far. It does not depend on how they were cut into batches."""

    def __init__(self) -> None:
        self._count = 0
        self._kinds: set[str] = set()
        self._dtypes: set[Any] = set()  # Of NumPy's numbers; None for Python's.
        self._low = self._high = 0
        self._whole_digits = self._scale = 0
        self._zones: set[str] = set()
        self._has_nanoseconds = False
        self._field_counts: set[int] = set()
        self._is_no_map = False  # Some list holds other than pairs with distinct keys.
        self._fields: defaultdict[str, Shape] = defaultdict(Shape)
        # The "members" of lists; and the "keys" and "items" of what may be a map.
        self._parts: defaultdict[str, Shape] = defaultdict(Shape)

    def add(self, values: Any) -> int:
        """Takes a collection, or an array of numbers. Returns their count, with all members."""
        self._count += len(values)
        if is_numbers(values):
            if len(values):
                self._dtypes.add(values.dtype)
                self._add_scalars(
                    type(values[0].item()), [values.min().item(), values.max().item()]
                )
            return len(values)
        count = len(values)
        for kind, group in _by_type(values).items():
            if kind not in SCALARS:
                # Each one once, or those that contain themselves would multiply at each level.
                group = list(dict(zip(map(id, group), group, strict=True)).values())
            if kind is dict:
                count += self._add_dicts(group)
            elif kind in (list, tuple):
                count += self._add_lists(group)
            elif kind in SCALARS:
                if kind is not type(None):
                    self._dtypes.add(None)
                    self._add_scalars(kind, group)
            elif is_a(group[0], "numpy", "number") and group[0].dtype.char in _NUMBER_CODES:
                self.add(sys.modules["numpy"].array(group))
            elif all(map(is_numbers, group)):
                self._kinds.add("list")
                self._is_no_map |= any(map(len, group))
                count += sum(map(self._parts["members"].add, _joined_by_dtype(group)))
            else:
                count += self.add(list(map(simplify, group)))
        return count

    def _add_scalars(self, kind: type, values: Collection[Any]) -> None:
        if kind is Nanotime:
            self._has_nanoseconds = True
            self.add([value.base for value in values])
        elif kind is datetime.datetime:
            for value in {id(value.tzinfo): value for value in values}.values():
                if value.utcoffset() is None:
                    self._kinds.add("datetime")
                else:
                    self._kinds.add("datetime with a zone")
                    self._zones.add(_zone_of(value))
        else:
            self._kinds.add(kind.__name__)
        if kind is int:
            self._low, self._high = min(self._low, min(values)), max(self._high, max(values))
        elif kind is datetime.time and any(value.tzinfo for value in values):
            raise TypeError("Arrow has no form for a time of day with a zone")
        elif kind is decimal.Decimal:
            for value in values:
                if not value.is_finite():
                    raise ValueError(f"Arrow has no form for {value!r}")
                self._whole_digits = max(self._whole_digits, value.adjusted() + 1)
                self._scale = max(self._scale, -value.as_tuple().exponent)

    def _add_lists(self, lists: Collection[Sequence[Any]]) -> int:
        self._kinds.add("list")
        members = list(itertools.chain.from_iterable(lists))
        if set(map(type, members)) != {tuple} or set(map(len, members)) != {2}:
            self._is_no_map |= bool(members)
            return self._parts["members"].add(members)
        # Arrow gives a map as a list of pairs.
        keys, items = zip(*members, strict=True)
        if not set(map(type, keys)) <= SCALARS - {float, type(None)} or any(
            len(dict(pairs)) < len(pairs) for pairs in lists
        ):
            self._is_no_map = True
        return self._parts["keys"].add(keys) + self._parts["items"].add(items)

    def _add_dicts(self, dicts: Collection[dict[Any, Any]]) -> int:
        self._kinds.add("dict")
        self._field_counts.update(map(len, dicts))
        named: defaultdict[str, list[Any]] = defaultdict(list)
        keys, items = [], []
        for key, item in itertools.chain.from_iterable(map(dict.items, dicts)):
            if isinstance(key, str):
                named[key].append(item)
            elif key is None:
                raise TypeError("Arrow has no form for a dict with the key None")
            else:
                keys.append(key)
                items.append(item)
        count = sum(self._fields[str.__str__(name)].add(each) for name, each in named.items())
        return count + (
            self._parts["keys"].add(keys) + self._parts["items"].add(items) if keys else 0
        )

    def arrow_type(self) -> pa.DataType:
        """Raises TypeError or ValueError if there is none."""
        kinds = self._kinds - {"int"} if self._kinds & {"float", "Decimal"} else self._kinds
        if not kinds:
            return pa.null()
        if len(kinds) > 1:
            raise TypeError(
                f"it mixes {' and '.join(sorted(self._kinds))}; "
                "a column needs one type, so convert its values, or write JSON Lines"
            )
        [kind] = kinds
        if len(self._dtypes) == 1 and None not in self._dtypes:
            return pa.from_numpy_dtype(*self._dtypes)
        unit = "ns" if self._has_nanoseconds else "us"
        match kind:
            case "int":
                return self._integer_type()
            case "Decimal":
                # Of a column of 64-bit integers, only one has been seen.
                largest = max(self._high, -self._low, 2**63) if "int" in self._kinds else 0
                digits = max(self._whole_digits, len(str(largest))) + self._scale
                return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, self._scale)
            case "datetime":
                return pa.timestamp(unit)
            case "datetime with a zone":
                return pa.timestamp(unit, min(self._zones) if len(self._zones) == 1 else "UTC")
            case "time":
                return pa.time64(unit)
            case "timedelta":
                return pa.duration(unit)
            case "list":
                return self._list_type()
            case "dict":
                return self._dict_type()
            case "complex":
                raise TypeError("Arrow has no form for a complex number")
        return _TYPES[kind]

    def _integer_type(self) -> pa.DataType:
        if self._low >= -(2**63) and self._high < 2**63:
            return pa.int64()
        if self._low >= 0 and self._high < 2**64:
            return pa.uint64()
        raise ValueError("its integers need more than 64 bits; convert them, or write JSON Lines")

    def _list_type(self) -> pa.DataType:
        members, keys, items = (self._parts[name] for name in ("members", "keys", "items"))
        if not keys._count:
            return pa.list_(members.arrow_type())
        if not self._is_no_map:
            return pa.map_(keys.arrow_type(), items.arrow_type())
        pairs = Shape()
        pairs._kinds.add("list")
        pairs._parts["members"] = _union([keys, items])
        return pa.list_(_union([members, pairs]).arrow_type())

    def _dict_type(self) -> pa.DataType:
        """A struct has every field in every row, so a map is better if the keys vary."""
        keys, items = self._parts["keys"], [self._parts["items"], *self._fields.values()]
        if keys._count:
            names = Shape()
            names.add(list(self._fields))
            return pa.map_(_union([keys, names]).arrow_type(), _union(items).arrow_type())
        if not self._fields or self._field_counts != {len(self._fields)}:
            with contextlib.suppress(TypeError, ValueError):
                return pa.map_(pa.string(), _union(items).arrow_type())
        return pa.struct({name: field.arrow_type() for name, field in self._fields.items()})

    def _absorb(self, other: "Shape") -> None:
        self._count += other._count
        self._kinds |= other._kinds
        self._dtypes |= other._dtypes
        self._low, self._high = min(self._low, other._low), max(self._high, other._high)
        self._whole_digits = max(self._whole_digits, other._whole_digits)
        self._scale = max(self._scale, other._scale)
        self._zones |= other._zones
        self._has_nanoseconds |= other._has_nanoseconds
        self._field_counts |= other._field_counts
        self._is_no_map |= other._is_no_map
        for ours, theirs in ((self._fields, other._fields), (self._parts, other._parts)):
            for name, shape in theirs.items():
                ours[name]._absorb(shape)


def is_numbers(value: Any) -> bool:
    """Whether it is an array that Arrow can take as it is."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) is not numpy.ndarray:
        return False
    return bool(value.ndim == 1 and value.dtype.char in _NUMBER_CODES and value.dtype.isnative)


def _joined_by_dtype(arrays: Collection[Any]) -> list[Any]:
    groups = defaultdict(list)
    for each in arrays:
        groups[each.dtype].append(each)
    return list(map(sys.modules["numpy"].concatenate, groups.values()))


def _by_type(values: Collection[Any]) -> dict[type, Any]:
    kinds = dict.fromkeys(map(type, values))
    if len(kinds) == 1:
        return dict.fromkeys(kinds, values)
    return {kind: [value for value in values if type(value) is kind] for kind in kinds}


def _union(shapes: Collection[Shape]) -> Shape:
    union = Shape()
    for shape in shapes:
        union._absorb(shape)
    return union


def _zone_of(moment: datetime.datetime) -> str:
    try:
        return str(pa.scalar(moment).type.tz)
    except (pa.ArrowException, ValueError):  # Arrow has no name for it.
        return "UTC"
