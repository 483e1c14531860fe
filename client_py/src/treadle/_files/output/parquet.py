"""Arrow tables, and Parquet."""

import array
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

from treadle._worker.strings import Strings

from .batch import Batch, Outgrown, Read, write_all
from .values import naming_column

try:
    import pyarrow as pa
    import pyarrow.parquet
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Parquet output and to_arrow() need pyarrow here: pip install pyarrow", name="pyarrow"
    ) from error

from .arrays import to_array
from .shape import Shape

_GROUP_ROWS = 128 << 10
_GROUP_VALUES = 4 << 20  # A group's values are held as Python's objects until its types are known.


def to_table(read: Read) -> pa.Table:
    return write_all(
        read, ParquetWriter, lambda writer, batches: pa.concat_tables(writer.groups(batches))
    )


class ParquetWriter:
    def __init__(self) -> None:
        self._shapes: defaultdict[str, Shape] = defaultdict(Shape)

    def make_room(self, batch: Batch) -> None:
        self._add(batch)

    def write(self, file: IO[bytes], batches: Iterator[Batch]) -> None:
        groups = self.groups(batches)
        group = next(groups)
        with pyarrow.parquet.ParquetWriter(file, group.schema, compression="zstd") as writer:
            while group is not None:
                writer.write_table(group)
                group = next(groups, None)

    def groups(self, batches: Iterator[Batch]) -> Iterator[pa.Table]:
        """Tables with the same columns and types; or it raises Outgrown."""
        first = None
        while group := self._next_group(batches):
            types = {}
            for name, shape in self._shapes.items():
                with naming_column(name, pa.ArrowException):
                    name.encode()
                    types[name] = shape.arrow_type()
            if types != (first := first or types):
                raise Outgrown
            yield pa.table({name: _column(name, kind, group) for name, kind in types.items()})

    def _next_group(self, batches: Iterator[Batch]) -> list[Batch]:
        group, rows, values = [], 0, 0
        for batch in batches:
            group.append(batch)
            rows += len(batch)
            values += self._add(batch)
            if rows >= _GROUP_ROWS or values >= _GROUP_VALUES:
                break
        return group

    def _add(self, batch: Batch) -> int:
        count = 0
        for name, values in batch.columns.items():
            is_of_one_type = isinstance(values, Strings | array.array)
            with naming_column(name, pa.ArrowException):
                count += self._shapes[name].add(values[:1] if is_of_one_type else values)
        return count


def _column(name: str, kind: pa.DataType, batches: list[Batch]) -> pa.ChunkedArray:
    with naming_column(name, pa.ArrowException):
        arrays = [
            to_array(batch.columns[name], kind)
            if name in batch.columns
            else pa.nulls(len(batch), kind)
            for batch in batches
        ]
        # Arrow cuts an array with over 2 GiB of text into chunks.
        chunks = [chunk for each in arrays for chunk in getattr(each, "chunks", [each])]
        return pa.chunked_array(chunks, kind)
