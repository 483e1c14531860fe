"""The values of a key that has more than should be in memory. See mapreduce/run_file.h."""

import bisect
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import _treadle_engine
from treadle._pickling import PYTHON_VERSION, Pickled, dump_into

from ..core.scope import current_scope

_LEAST_TO_RELEASE = 4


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

    def read(self) -> bytearray:
        return _treadle_engine.read_frame(self.path, self.offset, self.size)


Piece = StoredBatch | list[Any]


def join_values(pieces: list[Piece], lazy_bytes: int) -> Sequence[Any]:
    if sum(piece.weight for piece in pieces if isinstance(piece, StoredBatch)) > lazy_bytes:
        return SpilledValues(pieces)
    batches = (each if isinstance(each, list) else load_spilled(each.read()) for each in pieces)
    return list(itertools.chain.from_iterable(batches))


class _Loaded(NamedTuple):
    values: list[Any]
    pickled: bytes | bytearray


class _Rewritten(NamedTuple):
    """A batch that has changed. Each has a file, whose room is freed when it changes again."""

    file: _treadle_engine.ScratchFile
    size: int


class SpilledValues(Sequence[Any]):
    """It holds two batches at a time, so read it in order. It pickles as a list.

    A change to a value lasts, as in a list: a batch that has changed is written again, and a value
    that the reducer still holds stays in memory.
    """

    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces
        sizes = (each.values if isinstance(each, StoredBatch) else len(each) for each in pieces)
        self._starts = list(itertools.accumulate(sizes, initial=0))
        self._lock = threading.RLock()
        # These go by the number of the piece.
        self._loaded: dict[int, _Loaded] = {}
        self._readers: list[int] = []
        self._held: dict[int, tuple[list[int], list[Any]]] = {}  # Offsets, and the values there.
        self._rewritten: dict[int, _Rewritten] = {}
        self._release_at = _LEAST_TO_RELEASE
        self._scope = cast(_treadle_engine.Scope, current_scope())

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._batches())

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

    def _batches(self) -> Iterator[list[Any]]:
        for number in range(len(self._pieces)):
            self._readers.append(number)
            try:
                yield self._load(number)
            finally:
                self._readers.remove(number)

    def _load(self, number: int) -> list[Any]:
        piece = self._pieces[number]
        if isinstance(piece, list):
            return piece
        with self._lock:
            if number not in self._loaded:
                # The latest stays, since a loop's variable still holds its last value.
                for earlier in list(self._loaded)[:-1]:
                    if earlier not in self._readers:
                        self._unload(earlier)
                self._release()
                self._loaded[number] = self._read(number)
            return self._loaded[number].values

    def _read(self, number: int) -> _Loaded:
        pickled: bytes | bytearray
        if rewritten := self._rewritten.get(number):
            pickled = rewritten.file.read(0, rewritten.size)
        else:
            pickled = cast(StoredBatch, self._pieces[number]).read()
        values = load_spilled(pickled)
        for offset, value in zip(*self._held.pop(number, ((), ())), strict=True):
            values[offset] = value
        return _Loaded(values, pickled)

    def _unload(self, number: int) -> None:
        values, before = self._loaded.pop(number)
        offsets = _treadle_engine.held_elsewhere(values)
        if offsets is None:
            return
        if offsets:
            self._held[number] = offsets, [values[offset] for offset in offsets]
        pickled = dump_spilled(values, "a value that reduce has changed")
        if pickled != before:
            file = _treadle_engine.ScratchFile(self._scope)
            file.append(pickled)
            self._rewritten[number] = _Rewritten(file, len(pickled))

    def _release(self) -> None:
        """Now and then, puts back on disk the values that the reducer has let go of."""
        if len(self._held) < self._release_at:
            return
        for number, (offsets, values) in list(self._held.items()):
            if 2 * len(_treadle_engine.held_elsewhere(values) or ()) <= len(offsets):
                del values
                self._loaded[number] = self._read(number)
                self._unload(number)
        self._release_at = 2 * len(self._held) + _LEAST_TO_RELEASE
