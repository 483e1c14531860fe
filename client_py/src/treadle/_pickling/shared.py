"""Values that are uploaded once, and loaded once by each process that runs jobs."""

import dataclasses
import mmap
import os
import sys
import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, cast

from treadle._errors import SerializationError
from treadle._typing import T_co

from . import loading

_ALIGNMENT = 64  # What Arrow asks for, and more than NumPy does.
_KEPT_VALUES = 256
_KEPT_EQUAL_VALUES = 4

blob_folder: str | None = None
"""Set where jobs run."""


class Shared(Generic[T_co]):
    """From `Client.put()`. Wherever a job's function, arguments or items hold it, the job gets the
    value."""

    def __init__(self, parts: Sequence[memoryview], needs: "Needs") -> None:
        """`parts` are a pickle and its out-of-band buffers."""
        self._parts = parts
        self._needs = needs
        self._blob_id = ""
        self._fingerprint = b""  # Of its value, if a job has put it.
        # Equal values share a blob. But a job may have changed what an earlier one was loaded as.
        self._put_id = uuid.uuid4().hex

    @property
    def ref(self) -> T_co:
        """This same handle, typed as the value, so that a type checker takes it as an argument."""
        return cast("T_co", self)

    @property
    def nbytes(self) -> int:
        """The size of the upload."""
        return sum(map(len, self._parts))

    def __repr__(self) -> str:
        return f"<treadle.Shared {self._blob_id[:12]}, {self.nbytes:,} bytes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduce(None)

    def _reduce(self, put_ids: "PutIds | None") -> tuple[Any, ...]:
        sizes = [len(part) for part in self._parts]
        return make_shared, (self._blob_id, sizes, put_ids.of(self) if put_ids else self._put_id)

    def _pieces(self, size: int) -> Iterator[bytes]:
        """Its blob's contents."""
        for part in self._parts:
            for at in range(0, len(part), size):
                yield bytes(part[at : at + size])
            yield bytes(-len(part) % _ALIGNMENT)


class PutIds:
    """Tells a request's handles apart, by ids that are the same in any process that repeats it."""

    def __init__(self, request_id: str) -> None:
        self._request_id = request_id
        self._numbers: dict[str, dict[str, int]] = {}

    def of(self, shared: Shared) -> str:
        equal = self._numbers.setdefault(shared._blob_id, {})
        return f"{self._request_id}/{equal.setdefault(shared._put_id, len(equal))}"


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


@dataclasses.dataclass(slots=True)
class Snapshot:
    """A pickle within a pickle, which loads as `load(data)`; see `snapshots`."""

    data: bytes
    load: Callable[[bytes], Any]
    needs: Needs


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.loaded: list[Any] = []


_LOCK = threading.Lock()
_ENTRIES: OrderedDict[tuple[str, str], _Entry] = OrderedDict()


def make_shared(blob_id: str, sizes: Sequence[int], put_id: str = "") -> Any:
    if blob_folder is None:
        raise SerializationError("a handle from put() gives its value only inside a job")
    key = blob_id, put_id
    with _LOCK:
        if key not in _ENTRIES:
            _make_room(blob_folder, blob_id)
        entry = _ENTRIES.setdefault(key, _Entry())
        _ENTRIES.move_to_end(key)
    with entry.lock:
        if not entry.loaded:
            entry.loaded.append(_load(os.path.join(blob_folder, blob_id), sizes))
        return entry.loaded[0]


def _make_room(folder: str, blob_id: str) -> None:
    """The daemon removes a blob once no job holds it, and a mapping would keep its disk space."""
    for key in [key for key in _ENTRIES if key[0] == blob_id][: 1 - _KEPT_EQUAL_VALUES]:
        del _ENTRIES[key]
    for key in list(_ENTRIES):
        if len(_ENTRIES) >= _KEPT_VALUES or not os.path.exists(os.path.join(folder, key[0])):
            del _ENTRIES[key]


def _map(descriptor: int) -> memoryview:
    """The mapping holds no descriptor, since a job may take thousands of values."""
    if sys.version_info >= (3, 13):
        return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ, trackfd=False))
    import ctypes

    libc, size = ctypes.CDLL(None, use_errno=True), os.fstat(descriptor).st_size
    libc.mmap.restype = ctypes.c_ssize_t
    length, offset = ctypes.c_size_t(size), ctypes.c_long(0)
    address = libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, libc.munmap, ctypes.c_void_p(address), length).atexit = False
    return memoryview(memory).cast("B").toreadonly()


def _load(path: str, sizes: Sequence[int]) -> Any:
    with open(path, "rb") as file:
        whole = _map(file.fileno())
    parts, at = [], 0
    for size in sizes:
        parts.append(whole[at : at + size])
        at += size + -size % _ALIGNMENT
    return loading.loads(parts[0], buffers=parts[1:])
