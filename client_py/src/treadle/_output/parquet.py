"""Arrow tables, and Parquet."""

import array
import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from .._columns import Strings
from .._errors import SerializationError
from .batch import Batch, Outgrown

try:
    import pyarrow as pa
    import pyarrow.parquet
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Parquet output and to_arrow() need pyarrow here: pip install pyarrow", name="pyarrow"
    ) from error

_GROUP_ROWS = 128 << 10
_ADVICE = "a column needs one type, so convert its values, or write JSON Lines"


def to_table(batches: Iterable[Batch]) -> pa.Table:
    return _joined([_table(batch) for batch in batches])


def _table(batch: Batch) -> pa.Table:
    return pa.table({name: _array(name, values) for name, values in batch.columns.items()})


def _array(name: str, values: Sequence[Any]) -> pa.Array:
    if isinstance(values, array.array):
        kind = pa.int64() if values.typecode == "q" else pa.float64()
        return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
    try:
        inferred = pa.array(values.list if isinstance(values, Strings) else values)
        if re.search("date|time|duration", str(inferred.type)):
            _require_one_kind_of_time(values)
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
        raise SerializationError(f"cannot write the column {name!r} ({error}): {_ADVICE}") from None
    return inferred


def _require_one_kind_of_time(values: Sequence[Any]) -> None:
    """Arrow would force the others into the kind of the first, and lose what does not fit."""
    present = [value for value in values if value is not None]
    if all(isinstance(value, dict) for value in present):
        for name in {name for value in present for name in value}:
            _require_one_kind_of_time([value.get(name) for value in present])
    elif all(isinstance(value, list | tuple | set) for value in present):
        _require_one_kind_of_time([member for value in present for member in value])
    elif any(isinstance(it, datetime.date | datetime.time | datetime.timedelta) for it in present):
        kinds = {
            type(it).__name__ + " with a zone" * bool(getattr(it, "tzinfo", None)) for it in present
        }
        if len(kinds) > 1:
            raise TypeError(f"it mixes {' and '.join(sorted(kinds))}")


def _joined(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise SerializationError(f"cannot write the result ({error}): {_ADVICE}") from None


class ParquetWriter:
    def __init__(self) -> None:
        self._empty = pa.table({})  # It has the file's columns.

    def make_room(self, batch: Batch) -> None:
        self._empty = _joined([self._empty, _table(batch).slice(0, 0)]).schema.empty_table()

    def write(self, file: IO[bytes], batches: Iterator[Batch]) -> None:
        group = self._next_group(batches)
        self._empty = group.schema.empty_table()
        try:
            with pyarrow.parquet.ParquetWriter(file, group.schema, compression="zstd") as writer:
                while group.num_rows:
                    if group.schema != self._empty.schema:
                        raise Outgrown
                    writer.write_table(group)
                    group = self._next_group(batches)
        except pa.ArrowNotImplementedError as error:
            raise SerializationError(f"cannot write the result as Parquet: {error}") from None

    def _next_group(self, batches: Iterator[Batch]) -> pa.Table:
        tables, rows = [self._empty], 0
        while rows < _GROUP_ROWS and (batch := next(batches, None)) is not None:
            tables.append(_table(batch))
            rows += len(batch)
        return _joined(tables)
