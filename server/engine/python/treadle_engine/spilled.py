"""The values of a key that has more than should be in memory. See mapreduce/run_file.h."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from treadle._pickling import PYTHON_VERSION, Pickled, dump_into

from . import _native


class _Buffer(bytearray):
    """Not bytes: the memory of a large object cannot be used again while some thread is held up."""

    write = bytearray.extend


def dump_spilled(value: object, what: str) -> bytearray:
    dump_into(buffer := _Buffer(), value, what)
    return buffer


def load_spilled(data: Any) -> Any:
    return Pickled(data, (), "what the job has spilled", PYTHON_VERSION).load()


class StoredBatch(NamedTuple):
    path: bytes
    offset: int
    size: int
    values: int
    weight: int
    """The bytes that they take once they are loaded."""

    def read(self) -> list[Any]:
        batch: list[Any] = _native.load_frame(self.path, self.offset, self.size)
        return batch


type Piece = StoredBatch | list[Any]


def join_values(pieces: list[Piece], lazy_bytes: int) -> Sequence[Any]:
    values = SpilledValues(pieces)
    stored = sum(piece.weight for piece in pieces if isinstance(piece, StoredBatch))
    return values if stored > lazy_bytes else list(values)


class SpilledValues(Sequence[Any]):
    """It holds one batch at a time, so read it in order. It pickles as a list."""

    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces
        sizes = (each.values if isinstance(each, StoredBatch) else len(each) for each in pieces)
        self._starts = list(itertools.accumulate(sizes, initial=0))
        self._latest: tuple[int, list[Any]] = (-1, [])

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(map(self._load, range(len(self._pieces))))

    def __getitem__(self, index: Any) -> Any:
        places = range(len(self))[index]
        if isinstance(places, range):
            return [self[place] for place in places]
        number = bisect.bisect_right(self._starts, places) - 1
        return self._load(number)[places - self._starts[number]]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | SpilledValues):
            return NotImplemented
        return len(self) == len(other) and all(
            a is b or a == b for a, b in zip(self, other, strict=True)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return f"<{len(self)} values, on disk>"

    def _load(self, number: int) -> list[Any]:
        piece, (held, values) = self._pieces[number], self._latest
        if isinstance(piece, list):
            return piece
        if held != number:
            values = piece.read()
            self._latest = (number, values)
        return values
