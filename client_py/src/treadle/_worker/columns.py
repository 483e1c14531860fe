"""Decodes a MapReduce's result batches. Built-ins do all the work that grows with their size."""

import array
import contextlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from google.protobuf.message import DecodeError

from treadle import _pickling
from treadle._errors import SerializationError
from treadle.v1 import payload_pb2

from .strings import Strings

_COLLECTIONS = {"lists": list, "sets": set}


class PairLoader(Protocol):
    """See server/lane/client/pairs.h."""

    def add(self, into: dict[Any, Any], keys: object, values: object, /) -> None: ...


def load_pairs(loader: PairLoader, into: dict[Any, Any], data: bytes, python_version: str) -> None:
    """The same as `into.update(decode_pairs(data, python_version))`."""

    def opened(column: payload_pb2.Column) -> tuple[str, object]:
        layout = column.WhichOneof("layout")
        if layout == "tuples":
            return layout, list(map(opened, column.tuples.fields))
        if layout in _COLLECTIONS:
            collections = getattr(column, layout)
            return layout, (collections.sizes, opened(collections.members))
        if layout in ("strings", "integers", "floats"):
            return layout, getattr(column, layout)
        return "pickled", _decode(column, python_version)

    with _parsed(data) as pairs:
        loader.add(into, opened(pairs.keys), opened(pairs.values))


def decode_pairs(data: bytes, python_version: str) -> Iterator[tuple[Any, Any]]:
    layout, fields, values = decode_columns(data, python_version)
    keys = zip(*fields, strict=True) if layout == "tuples" else fields[0]
    return zip(keys, values, strict=True)


def decode_columns(
    data: bytes, python_version: str
) -> tuple[str | None, list[Sequence[Any]], Sequence[Any]]:
    """The keys' layout; their column, or for "tuples" one for each field; and the values."""
    with _parsed(data) as pairs:
        fields = [
            _decode(each, python_version) for each in pairs.keys.tuples.fields or [pairs.keys]
        ]
        values = _decode(pairs.values, python_version)
        if any(len(field) != len(values) for field in fields):
            raise ValueError("its columns differ in length")
    return pairs.keys.WhichOneof("layout"), fields, values


@contextlib.contextmanager
def _parsed(data: bytes) -> Iterator[payload_pb2.Pairs]:
    try:
        yield payload_pb2.Pairs.FromString(data)
    except (DecodeError, TypeError, ValueError) as error:
        raise SerializationError(f"cannot load the result: {error}") from error


def _decode(column: payload_pb2.Column, python_version: str) -> Sequence[Any]:
    layout = column.WhichOneof("layout")
    if layout == "strings":
        return Strings(column.strings.decode(errors="surrogatepass"))
    if layout == "integers":
        return _little_endian(array.array("q", column.integers))
    if layout == "floats":
        return _little_endian(array.array("d", column.floats))
    if layout == "tuples":
        fields = [_decode(field, python_version) for field in column.tuples.fields]
        return list(zip(*fields, strict=True))
    if layout in _COLLECTIONS:
        collections = getattr(column, layout)
        sizes = _little_endian(array.array("I", collections.sizes))
        members = _decode(collections.members, python_version)
        if sum(sizes) != len(members):
            raise ValueError("its columns differ in length")
        pieces = map(itertools.islice, itertools.repeat(iter(members)), sizes)
        return list(map(_COLLECTIONS[layout], pieces))
    if layout == "pickled":
        objects = _pickling.Pickled(column.pickled, (), "the result", python_version).load()
        if isinstance(objects, list):
            return objects
    raise ValueError("a column's layout is unknown")


def _little_endian(numbers: "array.array[Any]") -> Sequence[Any]:
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
