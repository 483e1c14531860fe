"""Parquet. A row group is read once, and its rows are shared out in blocks."""

import contextlib
import functools
import threading
import urllib.parse
import weakref
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet

from .._native import Rows
from .arrow import add_column
from .reader import Block, Reader

_BLOCK_ROWS = 8192


def _partitions_of(path: str) -> Iterator[tuple[str, str | None]]:
    """The columns that a partitioned table keeps only in its folders' names."""
    for folder in path.split("/")[:-1]:
        name, is_partition, value = map(urllib.parse.unquote, folder.partition("="))
        if is_partition and name:
            yield name, None if value == "__HIVE_DEFAULT_PARTITION__" else value


class _Group:
    """It keeps its table only while a block of that is in use."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.lock = threading.Lock()
        self.table: weakref.ref[pa.Table] | None = None


class ParquetReader(Reader):
    def open(self) -> Iterator[None]:
        self._metadata = None
        with self._opened() as file:
            self._metadata, names = file.metadata, file.schema_arrow.names
        self._partitions = {k: v for k, v in _partitions_of(self.file.name) if k not in names}
        names += self._partitions
        self.require_columns(names)
        self._names = self.options.columns or names
        times = Counter(names)
        if repeated := [name for name in self._names if times[name] > 1]:
            raise ValueError(
                f"{self.file.name}: two columns are named {repeated[0]!r}; pass columns= without it"
            )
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

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with (
            self.file.opened() as descriptor,
            self._naming_errors(),
            pa.OSFile(f"/proc/self/fd/{descriptor}") as raw,
        ):
            yield pyarrow.parquet.ParquetFile(
                raw, metadata=self._metadata, pre_buffer=False, page_checksum_verification=True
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
            if (table := group.table() if group.table else None) is None:
                stored = [name for name in self._names if name not in self._partitions]
                with self._opened() as file:
                    table = file.read_row_group(group.number, stored, use_threads=False)
                group.table = weakref.ref(table)
        path = self.file.name if self.options.with_source else None
        rows = Rows(count, path, first_row, functools.partial(self._refuse, table, first_row))
        for name in self._names:
            if name in self._partitions:
                rows.add_values(name, [self._partitions[name]] * count)
                continue
            with self._naming_errors(f"has values that Python cannot hold in column {name!r}"):
                add_column(rows, name, table[name].slice(start, count))
        return rows

    def _refuse(self, held: pa.Table, first_row: int, offset: int) -> None:
        """Through `held`, a block keeps its group's table."""
        raise ValueError(f"{self.file.name}, row {first_row + offset}, has text that is not UTF-8")
