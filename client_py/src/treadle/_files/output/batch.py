"""Part of a result as a table."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import IO, Any, Protocol, TypeVar


class Rerun(Exception):
    """The job has started afresh, so the batches so far are void."""


class Outgrown(Exception):
    """A batch does not fit the columns with which the file was begun."""


class Batch:
    """It has `rows` only if they differ in their columns, whose gaps are then None."""

    def __init__(
        self, columns: dict[str, Sequence[Any]], rows: list[dict[str, Any]] | None = None
    ) -> None:
        self.columns = columns
        self.rows = rows

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @classmethod
    def of_rows(cls, rows: list[dict[str, Any]]) -> "Batch":
        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        columns: dict[str, Sequence[Any]] = {
            str.__str__(name): [row.get(name) for row in rows] for name in names
        }
        return cls(columns, rows if any(len(row) < len(names) for row in rows) else None)

    @classmethod
    def of_values(cls, values: Iterable[Any]) -> "Batch":
        return cls.of_rows(list(map(_value_row, values)))

    @classmethod
    def of_pairs(cls, pairs: Iterable[tuple[Any, Any]]) -> "Batch":
        return cls.of_rows([{**_key_row(key), "value": value} for key, value in pairs])

    @classmethod
    def of_fields(cls, fields: Sequence[Sequence[Any]], values: Sequence[Any]) -> "Batch":
        """For keys that are all tuples, with these fields."""
        return cls({**_key_row(tuple(fields)), "value": values})


def _key_row(key: object) -> dict[str, Any]:
    if isinstance(key, tuple) and key:
        return {f"key_{number}": field for number, field in enumerate(key)}
    return {"key": key}


def _value_row(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict) and value and all(isinstance(name, str) for name in value):
        return value
    return {"error": repr(value)} if isinstance(value, Exception) else {"value": value}


class Writer(Protocol):
    def write(self, file: IO[bytes], batches: Iterator[Batch]) -> None:
        """Raises Outgrown, unless it has made room for every batch."""

    def make_room(self, batch: Batch) -> None: ...


Read = Callable[[], Generator[Batch, None, None]]
"""Gives the whole result, each time that it is called."""

_W = TypeVar("_W", bound=Writer)
_T = TypeVar("_T")


def write_all(
    read: Read, new_writer: Callable[[], _W], write: Callable[[_W, Iterator[Batch]], _T]
) -> _T:
    """Calls `write` until it has got through the batches of one run of the job."""
    writer = new_writer()
    while True:
        try:
            with contextlib.closing(read()) as batches:
                return write(writer, batches)
        except Rerun:
            writer = new_writer()
        except Outgrown:
            with contextlib.suppress(Rerun), contextlib.closing(read()) as batches:
                for batch in batches:
                    writer.make_room(batch)


def interleave(columns: Sequence[Iterable[str]], between: Sequence[str], rows: int) -> str:
    """Each row's cells, with `between` before, between and after them. No Python runs for a row."""
    pattern = [text for each in between for text in (each, "")][:-1]
    texts = pattern * rows
    for number, column in enumerate(columns):
        texts[2 * number + 1 :: len(pattern)] = column
    return "".join(texts)
