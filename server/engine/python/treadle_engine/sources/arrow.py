"""Has Arrow parse CSV, and hands its columns to Rows."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.csv

from _treadle_engine import Rows

from .records import Dialect

_CODES = {pa.int64(): "q", pa.int32(): "i", pa.float64(): "d"}


def parse_csv(data: bytes, dialect: Dialect, width: int, indexes: list[int]) -> pa.Table | None:
    """Those columns as text, named by their indexes. None if any row is amiss."""
    wanted = {str(index): pa.string() for index in indexes}
    quote = dialect.quoted and b'"' in data and '"'
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(width))),
                block_size=len(data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=quote),
            pyarrow.csv.ConvertOptions(
                column_types=wanted, include_columns=list(wanted), check_utf8=False
            ),
        ).combine_chunks()
    except pa.ArrowInvalid:
        return None


def add_text(
    rows: Rows, name: str, strings: pa.Array, convert: Callable[[str], object] | None = None
) -> None:
    _, offsets, data = strings.buffers()
    rows.add_text(name, memoryview(offsets)[4 * strings.offset :], data or b"", convert)


def add_column(rows: Rows, name: str, column: pa.ChunkedArray) -> None:
    """The usual types go around `to_pylist`, which takes longer than a mapper."""
    array = column.chunk(0) if column.num_chunks == 1 and not column.null_count else None
    if array is not None and array.type == pa.string():
        add_text(rows, name, array)
    elif array is not None and array.type in _CODES:
        numbers = memoryview(array.buffers()[1]).cast("B").cast(_CODES[array.type])  # type: ignore[call-overload]
        rows.add_values(name, numbers[array.offset : array.offset + len(array)].tolist())
    else:
        rows.add_values(name, column.to_pylist())
