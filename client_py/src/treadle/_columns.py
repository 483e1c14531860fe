"""Decodes a MapReduce's result batches. Built-ins do all the work that grows with their size."""

import array
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from . import _pickling
from ._errors import SerializationError
from .v1 import payload_pb2


def decode_pairs(data: bytes, python_version: str) -> Iterator[tuple[Any, Any]]:
    try:
        pairs = payload_pb2.Pairs.FromString(data)
        keys = _decode(pairs.keys, python_version)
        values = _decode(pairs.values, python_version)
        if len(keys) != len(values):
            raise ValueError("its columns differ in length")
    except (DecodeError, ValueError) as error:
        raise SerializationError(f"cannot load the result: {error}") from error
    return zip(keys, values, strict=True)


def _decode(column: payload_pb2.Column, python_version: str) -> Sequence[Any]:
    layout = column.WhichOneof("layout")
    if layout == "strings":
        return column.strings.decode(errors="surrogatepass").split("\0")
    if layout == "integers":
        return _little_endian(array.array("q", column.integers))
    if layout == "floats":
        return _little_endian(array.array("d", column.floats))
    if layout == "tuples":
        fields = [_decode(field, python_version) for field in column.tuples.fields]
        return list(zip(*fields, strict=True))
    if layout == "pickled":
        objects = _pickling.Pickled(column.pickled, (), "the result", python_version).load()
        if isinstance(objects, list):
            return objects
    raise ValueError("a column's layout is unknown")


def _little_endian(numbers: "array.array[Any]") -> Sequence[Any]:
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
