"""Finds the big arrays, matrices and tables among a task's arguments, to upload them once."""

import copy
import functools
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable
from operator import methodcaller
from typing import Any, NamedTuple

from treadle._pickling import PLAIN, Needs, Shared, dump
from treadle._pickling.mapped_arrays import mapping_of
from treadle._pickling.shared import Snapshot
from treadle._pickling.snapshots import IMMUTABLE

# A handle keeps its value in memory, and a generator may yield more of them than fit. Past both of
# these, the least recently used is forgotten.
_KEPT_VALUES = 16
_KEPT_BYTES = 1 << 30


class _Placeholder:
    """Loads as `derive(value)`, so that tasks share the value's memory but not the object."""

    def __init__(self, handle: Shared, derive: Callable[[Any], Any]) -> None:
        self.handle = handle
        self._derive = derive

    def __reduce__(self) -> tuple[Any, ...]:
        return self._derive, (self.handle,)


class _Upload(NamedTuple):
    value: object  # Held, so that its id is not reused.
    placeholder: _Placeholder


class BigArguments:
    """For one thread at a time."""

    def __init__(self, put: Callable[[Any], Shared], threshold: int, *, writable: bool) -> None:
        """With `writable`, each task gets a copy of the uploaded value."""
        self._put = put
        self._threshold = threshold
        self._writable = writable
        self._uploads: OrderedDict[int, _Upload] = OrderedDict()
        self._bytes = 0

    def replace(self, value: Any) -> Any:
        """Gives what loads as `value` in a job. It looks into tuples, lists, dicts and partials."""
        return self._visit(value, {})

    def _visit(self, value: Any, seen: dict[int, Any]) -> Any:
        if type(value) in PLAIN:
            return value
        if id(value) not in seen:
            seen[id(value)] = value  # For a container that holds itself.
            seen[id(value)] = self._replacement(value, seen)
        return seen[id(value)]

    def _replacement(self, value: Any, seen: dict[int, Any]) -> Any:
        kind = type(value)
        if kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            members = self._members(value, seen)
            return value if members is None else getattr(kind, "_make", kind)(members)
        if kind is dict:
            members = self._members(value.values(), seen)
            return value if members is None else dict(zip(value, members, strict=True))
        if kind is functools.partial and not vars(value):
            members = self._members((value.args, value.keywords), seen)
            return value if members is None else kind(value.func, *members[0], **members[1])
        if id(value) in self._uploads:
            self._uploads.move_to_end(id(value))
            return self._uploads[id(value)].placeholder
        is_big = _size(value) > self._threshold and mapping_of(value) is None
        return self._upload(value) if is_big else value

    def _members(self, members: Any, seen: dict[int, Any]) -> list[Any] | None:
        """None if none has been replaced."""
        if PLAIN.issuperset(map(type, members)):
            return None
        new = [self._visit(member, seen) for member in members]
        return None if all(a is b for a, b in zip(new, members, strict=True)) else new

    def _upload(self, value: Any) -> _Placeholder:
        sent, derive = _plan(value)
        copies = self._writable and derive is not pickle.loads
        placeholder = _Placeholder(self._put(sent), copy.deepcopy if copies else derive)
        self._uploads[id(value)] = _Upload(value, placeholder)
        self._bytes += placeholder.handle.nbytes
        while len(self._uploads) > _KEPT_VALUES and self._bytes > _KEPT_BYTES:
            self._bytes -= self._uploads.popitem(last=False)[1].placeholder.handle.nbytes
        return placeholder


def _is(value: object, module: str, *names: str) -> bool:
    """Imports nothing: a library that has not been imported has no instances."""
    library = sys.modules.get(module)
    return library is not None and isinstance(
        value, tuple(getattr(library, name, ()) for name in names)
    )


def _size(value: Any) -> int:
    """In bytes, or -1 if it is of no kind that is shared."""
    if _is(value, "numpy", "ndarray") or _is(value, "pyarrow", "Table", "RecordBatch"):
        return int(value.nbytes)
    if _is(value, "scipy.sparse", "sparray", "spmatrix") and value.format not in ("dok", "lil"):
        parts = (*vars(value).values(), *getattr(value, "coords", ()))
        return sum(part.nbytes for part in parts if _is(part, "numpy", "ndarray"))
    if _is(value, "pandas", "DataFrame", "Series"):
        return int(sys.modules["numpy"].sum(value.memory_usage()))
    if _is(value, "polars", "DataFrame", "Series"):
        return int(value.estimated_size())
    return -1


def _plan(value: Any) -> tuple[Any, Callable[[Any], Any]]:
    """What to upload, and how a task gets an object of its own from that."""
    if _has_mutable_objects(value):
        needs = Needs()
        return Snapshot(dump(value, "the value", None, needs), bytes, needs), pickle.loads
    if _is(value, "pandas", "DataFrame", "Series"):
        return value, methodcaller("copy", deep=bool(_arrays_of_objects(value)))
    if _is(value, "pyarrow", "Table", "RecordBatch"):
        return value, methodcaller("slice")
    numpy = sys.modules.get("numpy")
    if numpy and type(value) in (numpy.ndarray, numpy.memmap) and _has_buffer(value):
        # Only a plain, contiguous array travels out of band, and so arrives read-only.
        array = numpy.asarray(value)
        return array if array.flags.forc else array.copy(), methodcaller("view")
    return value, copy.copy


def _arrays_of_objects(value: Any) -> list[Any]:
    if _is(value, "pandas", "DataFrame"):
        return [array for _, column in value.items() for array in _arrays_of_objects(column)]
    if _is(value, "pandas", "Series"):
        return [value.to_numpy()] if value.dtype.name == "object" else []
    return [value] if _is(value, "numpy", "ndarray") and value.dtype.hasobject else []


def _has_mutable_objects(value: Any) -> bool:
    return not all(IMMUTABLE.issuperset(map(type, it.flat)) for it in _arrays_of_objects(value))


def _has_buffer(array: Any) -> bool:
    try:
        memoryview(array).release()
    except (ValueError, TypeError):
        return False
    return not array.dtype.hasobject
