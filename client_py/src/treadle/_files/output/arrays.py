"""Makes Arrow's arrays, of a type that `Shape` has found."""

import array
import itertools
import sys
import uuid
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from treadle._worker.strings import Strings

from .shape import is_numbers
from .values import BASIC, Nanotime, in_microseconds, simplify


def to_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if isinstance(values, Strings):
        return pa.array(values.list, kind)
    if isinstance(values, array.array):
        own = pa.int64() if values.typecode == "q" else pa.float64()
        if own == kind:
            return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
        values = values.tolist()
    if pa.types.is_list(kind) and values and all(map(is_numbers, values)):
        dtypes = {each.dtype for each in values}
        if len(dtypes) == 1 and pa.from_numpy_dtype(*dtypes) == kind.value_type:
            numbers = pa.array(sys.modules["numpy"].concatenate(values))
            return pa.ListArray.from_arrays(_offsets(values), numbers)
    if not set(map(type, values)) <= BASIC:
        values = list(map(simplify, values))

    if pa.types.is_struct(kind):
        rows = [value or {} for value in values]
        named = [(field.name, field.type) for field in kind]
        fields = [to_array([row.get(name) for row in rows], each) for name, each in named]
        missing = pa.array([value is None for value in values], pa.bool_())
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=missing)
    if pa.types.is_map(kind):
        maps = [value.items() if type(value) is dict else value or () for value in values]
        keys = to_array([key for pairs in maps for key, _ in pairs], kind.key_type)
        items = to_array([item for pairs in maps for _, item in pairs], kind.item_type)
        return pa.MapArray.from_arrays(_offsets(values), keys, items)
    if pa.types.is_list(kind):
        members = list(itertools.chain.from_iterable(filter(None, values)))
        return pa.ListArray.from_arrays(_offsets(values), to_array(members, kind.value_type))
    if getattr(kind, "unit", None) == "ns":
        return _in_nanoseconds(values, kind)
    if isinstance(kind, pa.BaseExtensionType):  # A UUID's.
        storage = pa.array([value and value.bytes for value in values], kind.storage_type)
        return pa.ExtensionArray.from_storage(kind, storage)
    if kind == pa.string() and uuid.UUID in set(map(type, values)):  # Before Arrow had a type.
        values = [value and str(value) for value in values]
    return pa.array(values, kind)


def _offsets(lists: Sequence[Any]) -> pa.Array:
    """Where each one starts, and the last ends. A null marks one that is missing."""
    offsets: list[int | None] = []
    end = 0
    for each in lists:
        offsets.append(None if each is None else end)
        end += 0 if each is None else len(each)
    return pa.array([*offsets, end], pa.int32())


def _in_nanoseconds(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    bases = [value.base if type(value) is Nanotime else value for value in values]
    microseconds = pa.array(bases, in_microseconds(kind)).cast(pa.int64()).to_pylist()
    counts = [
        None if count is None else 1000 * count + getattr(value, "nanoseconds", 0)
        for count, value in zip(microseconds, values, strict=True)
    ]
    if any(count is not None and not -(2**63) <= count < 2**63 for count in counts):
        raise ValueError("it has nanoseconds, and a time too far off to be counted in those")
    return pa.array(counts, pa.int64()).cast(kind)
