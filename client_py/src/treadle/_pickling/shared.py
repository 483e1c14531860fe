"""Values that are uploaded once, and loaded once by each process that runs jobs."""

import dataclasses
import mmap
import os
import pickle
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

from .._errors import SerializationError

_ALIGNMENT = 64  # What Arrow asks for, and more than NumPy does.
_KEPT_VALUES = 256

blob_folder: str | None = None
"""Set where jobs run."""


class Shared:
    """From `Client.put()`. Wherever a job's function, arguments or items hold it, the job gets the
    value."""

    def __init__(self, parts: Sequence[memoryview], needs: "Needs") -> None:
        """`parts` are a pickle and its out-of-band buffers."""
        self._parts = parts
        self._needs = needs
        self._blob_id = ""

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._parts))

    def __repr__(self) -> str:
        return f"<treadle.Shared {self._blob_id[:12]}, {self.nbytes:,} bytes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return make_shared, (self._blob_id, [len(part) for part in self._parts])

    def _pieces(self, size: int) -> Iterator[bytes]:
        """Its blob's contents."""
        for part in self._parts:
            for at in range(0, len(part), size):
                yield bytes(part[at : at + size])
            yield bytes(-len(part) % _ALIGNMENT)


@dataclasses.dataclass
class Needs:
    """What must be there for some pickles to load, and for their functions to run."""

    modules: set[str] = dataclasses.field(default_factory=set)
    shared: dict[str, Shared] = dataclasses.field(default_factory=dict)

    def covers(self, other: "Needs") -> bool:
        return other.modules <= self.modules and other.shared.keys() <= self.shared.keys()

    def add(self, other: "Needs") -> None:
        self.modules |= other.modules
        self.shared |= other.shared


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.loaded: list[Any] = []


_LOCK = threading.Lock()
_ENTRIES: OrderedDict[str, _Entry] = OrderedDict()


def make_shared(blob_id: str, sizes: Sequence[int]) -> Any:
    if blob_folder is None:
        raise SerializationError("a handle from put() gives its value only inside a job")
    with _LOCK:
        if blob_id not in _ENTRIES:
            _make_room(blob_folder)
        entry = _ENTRIES.setdefault(blob_id, _Entry())
        _ENTRIES.move_to_end(blob_id)
    with entry.lock:
        if not entry.loaded:
            entry.loaded.append(_load(os.path.join(blob_folder, blob_id), sizes))
        return entry.loaded[0]


def _make_room(folder: str) -> None:
    """The daemon removes a blob once no job holds it, and a mapping would keep its disk space."""
    for blob_id in list(_ENTRIES):
        if len(_ENTRIES) >= _KEPT_VALUES or not os.path.exists(os.path.join(folder, blob_id)):
            del _ENTRIES[blob_id]


def _load(path: str, sizes: Sequence[int]) -> Any:
    with open(path, "rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    parts, at = [], 0
    for size in sizes:
        parts.append(whole[at : at + size])
        at += size + -size % _ALIGNMENT
    return pickle.loads(parts[0], buffers=parts[1:])
