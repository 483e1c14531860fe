"""Parquet. A row group is read once, and its rows are shared out in blocks."""

import contextlib
import dataclasses
import functools
import importlib.util
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet

from _treadle_engine import Rows

from .arrow import add_column
from .reader import Block, Reader
from .times import exact_values, has_nanoseconds

_BLOCK_ROWS = 8192
# A worker process has the user's Arrow, which may be too old for this.
_CHECKS = {"page_checksum_verification": True} if int(pa.__version__.split(".")[0]) >= 15 else {}


def _range_indexes(schema: pa.Schema, rows: int) -> dict[str, range]:
    """The named indexes that pandas keeps only in the metadata, since they rise in even steps."""
    try:
        indexes = (schema.pandas_metadata or {}).get("index_columns", ())
        ranges = {
            str(it["name"]): range(it["start"], it["stop"], it["step"])
            for it in indexes
            if isinstance(it, dict) and it["kind"] == "range" and it["name"] is not None
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}  # Arrow, too, reads the columns whatever the metadata says.
    # A part of a table may carry the whole one's metadata.
    return {name: it for name, it in ranges.items() if len(it) == rows and name not in schema.names}


@functools.cache
def _has_pandas() -> bool:
    return importlib.util.find_spec("pandas") is not None


@dataclasses.dataclass
class _Columns:
    table: pa.Table
    coarse: dict[str, pa.ChunkedArray]
    """Those with INT96 times again, in microseconds."""


class _Group:
    """It keeps its columns only while a block of them is in use."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.lock = threading.Lock()
        self.columns: weakref.ref[_Columns] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _Group, (self.number,)


class ParquetReader(Reader):
    DEFAULT_DEPTH = sys.maxsize

    def open(self) -> Iterator[None]:
        self._metadata = None
        with self._opened() as file:
            self._metadata, schema = file.metadata, file.schema_arrow
        self._indexes = _range_indexes(schema, self._metadata.num_rows)
        names = [*schema.names, *self._indexes]
        self._partitions = {k: v for k, v in self.partitions().items() if k not in names}
        names += self._partitions
        self.require_columns(names)
        self._names = self.options.columns or names
        times = Counter(names)
        if repeated := [name for name in self._names if times[name] > 1]:
            raise ValueError(
                f"{self.file.name}: two columns are named {repeated[0]!r}; pass columns= without it"
            )
        self._stored = [
            it for it in self._names if it not in self._partitions and it not in self._indexes
        ]
        self._fine = {name for name in self._stored if has_nanoseconds(schema.field(name).type)}
        self._int96 = self._find_int96(schema) if self._fine else []
        rows_before = 0
        for number in range(self._metadata.num_row_groups):
            group, rows = _Group(number), self._metadata.row_group(number).num_rows
            place = self.file.size * number // self._metadata.num_row_groups
            is_ours = self.extent is None or self.extent.start <= place < self.extent.end
            for start in range(0, rows if is_ours else 0, _BLOCK_ROWS):
                count = min(_BLOCK_ROWS, rows - start)
                load = functools.partial(self._load, group, start, count, rows_before + start + 1)
                self.blocks.append(Block(count, load))
            rows_before += rows
            yield

    def _find_int96(self, schema: pa.Schema) -> list[str]:
        """The columns that have Spark's and Impala's kind of time: only it follows the unit."""
        with self._opened(int96_unit="us") as file:
            coarse = file.schema_arrow
        return [name for name in self._fine if coarse.field(name).type != schema.field(name).type]

    @contextlib.contextmanager
    def _opened(self, int96_unit: str = "ns") -> Iterator[pyarrow.parquet.ParquetFile]:
        with (
            self.file.opened() as descriptor,
            self._naming_errors(),
            pa.OSFile(f"/proc/self/fd/{descriptor}") as raw,
        ):
            yield pyarrow.parquet.ParquetFile(
                raw,
                metadata=self._metadata,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                **_CHECKS,
            )

    @contextlib.contextmanager
    def _naming_errors(self, fault: str = "cannot be read as Parquet") -> Iterator[None]:
        """Also because the client may have no Arrow with which to load them."""
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise ValueError(f"{self.file.name} {fault}: {error}") from None

    def _load(self, group: _Group, start: int, count: int, first_row: int) -> Rows:
        with group.lock:
            if (columns := group.columns() if group.columns else None) is None:
                columns = self._read(group.number)
                group.columns = weakref.ref(columns)
        path = self.file.name if self.options.with_source else None
        rows = Rows(count, path, first_row, functools.partial(self._refuse, columns, first_row))
        for name in self._names:
            if name in self._partitions:
                rows.add_values(name, [self._partitions[name]] * count)
            elif name in self._indexes:
                rows.add_values(name, list(self._indexes[name][first_row - 1 :][:count]))
            else:
                with self._naming_errors(f"has values that Python cannot hold in column {name!r}"):
                    self._add_stored(rows, name, columns, slice(start, start + count))
        return rows

    def _read(self, group: int) -> _Columns:
        with self._opened() as file:
            columns = _Columns(file.read_row_group(group, self._stored, use_threads=False), {})
        if self._int96:
            with self._opened(int96_unit="us") as file:
                table = file.read_row_group(group, self._int96, use_threads=False)
            columns.coarse = {name: table[name] for name in self._int96}
        return columns

    def _add_stored(self, rows: Rows, name: str, columns: _Columns, part: slice) -> None:
        column = columns.table[name][part]
        if name in columns.coarse:
            rows.add_values(name, exact_values(column, columns.coarse[name][part]))
        # With pandas, Arrow gives its types, which keep nanoseconds; but it has none for a time.
        elif name in self._fine and (not _has_pandas() or "time64" in str(column.type)):
            rows.add_values(name, exact_values(column, None))
        else:
            add_column(rows, name, column)

    def _refuse(self, held: _Columns, first_row: int, offset: int) -> None:
        """Through `held`, a block keeps its group's columns."""
        raise ValueError(f"{self.file.name}, row {first_row + offset}, has text that is not UTF-8")
