"""Parquet's times in nanoseconds, which Arrow would refuse, cut short or wrap around."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from treadle._nanoseconds import with_nanoseconds

_LIST_NAMES = ("List", "LargeList", "FixedSizeList", "ListView", "LargeListView")
# An older Arrow has no views.
_LISTS: Any = tuple(getattr(pa, f"{it}Type") for it in _LIST_NAMES if hasattr(pa, f"{it}Type"))


def has_nanoseconds(kind: pa.DataType) -> bool:
    return getattr(kind, "unit", "") == "ns" or any(
        has_nanoseconds(kind.field(number).type) for number in range(kind.num_fields)
    )


def exact_values(column: pa.ChunkedArray, coarse: pa.ChunkedArray | None) -> list[Any]:
    """`coarse` is an INT96 column again, read in microseconds. Only that has the right year
    outside 1677 to 2262, and only `column` has the last three digits."""
    if coarse is not None and pa.types.is_timestamp(column.type):
        import pyarrow.compute  # It is slow to import, and most files need none of it.

        scaled = pyarrow.compute.multiply(coarse.cast(pa.int64()), 1000)  # It wraps around too.
        if scaled.equals(column.cast(pa.int64())):
            return list(coarse.to_pylist())
    if coarse is None:
        try:
            return list(column.cast(_replaced(column.type, _in_microseconds)).to_pylist())
        except pa.ArrowInvalid:  # It would lose digits.
            counts = _counts(column)
    else:
        counts = _unwrapped(_counts(column), _counts(coarse, like=column.type))
    return list(map(_converter(column.type), counts))


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def _replaced(kind: pa.DataType, replace: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """With another type for each one in nanoseconds, at any depth."""
    if not has_nanoseconds(kind):
        return kind
    if isinstance(kind, pa.MapType):
        return pa.map_(_replaced(kind.key_type, replace), _replaced(kind.item_type, replace))
    if isinstance(kind, pa.StructType):
        return pa.struct([it.with_type(_replaced(it.type, replace)) for it in kind])
    if isinstance(kind, _LISTS):
        return pa.large_list(_replaced(kind.value_type, replace))
    return replace(kind)


def _counts(column: pa.ChunkedArray, like: pa.DataType | None = None) -> list[Any]:
    """Its values, with an integer wherever it, or `like`, has a time in nanoseconds."""
    return list(column.cast(_replaced(like or column.type, lambda _: pa.int64())).to_pylist())


def _unwrapped(fine: Any, coarse: Any) -> Any:
    """The true counts of nanoseconds, of which `fine` has only the low 64 bits."""
    if isinstance(fine, list | tuple):
        return type(fine)(_unwrapped(*pair) for pair in zip(fine, coarse, strict=True))
    if isinstance(fine, dict):
        return {name: _unwrapped(value, coarse[name]) for name, value in fine.items()}
    if isinstance(fine, int) and fine != coarse:
        return coarse * 1000 + (fine - coarse * 1000) % 2**64
    return fine


def _converter(kind: pa.DataType) -> Callable[[Any], Any]:
    """For a value of `kind` in which counts of nanoseconds stand for its times."""
    if not has_nanoseconds(kind):
        return lambda value: value
    if isinstance(kind, pa.MapType):
        key, item = _converter(kind.key_type), _converter(kind.item_type)
        return lambda pairs: pairs and [(key(k), item(v)) for k, v in pairs]
    if isinstance(kind, pa.StructType):
        fields = {it.name: _converter(it.type) for it in kind}
        return lambda row: row and {name: fields[name](value) for name, value in row.items()}
    if isinstance(kind, _LISTS):
        member = _converter(kind.value_type)
        return lambda members: members and list(map(member, members))
    plain = _in_microseconds(kind)
    return lambda count: (
        None
        if count is None
        else with_nanoseconds(pa.scalar(count // 1000, plain).as_py(), count % 1000)
    )
