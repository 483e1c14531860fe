"""A digest of values that is the same in every process, which that of their pickles is not.

A pickle depends on the order of each set, and on which equal strings are one object. Values that
differ never share a digest. Equal ones may fail to, as when their classes were defined apart.
"""

import enum
import hashlib
import marshal
import os
import types
from typing import Any

from cloudpickle.cloudpickle import _code_reduce

from . import PLAIN
from .pickler import Pickler
from .shared import Shared, Snapshot

_LONG_LIST = 32
_MAX_SORT_DEPTH = 4


class Fingerprint:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        # Classes and handles count in full only once. They are held, so that no id is used again.
        self._numbered: dict[int, tuple[int, object]] = {}

    def copy(self) -> "Fingerprint":
        copy = Fingerprint()
        copy._hash, copy._numbered = self._hash.copy(), self._numbered.copy()
        return copy

    def add(self, value: object) -> None:
        """If `value` cannot be pickled, no other fingerprint will equal this one."""
        try:
            _CanonicalPickler(self).dump(value)
        except Exception:
            self.write(os.urandom(16))

    def write(self, data: bytes) -> None:
        self._hash.update(data)

    def digest(self) -> bytes:
        return self._hash.digest()


class _CanonicalPickler(Pickler):
    """What it writes is never loaded."""

    def __init__(self, fingerprint: Fingerprint) -> None:
        file: Any = fingerprint
        super().__init__(file)
        self._numbered = fingerprint._numbered
        self._texts: dict[type, dict[object, object]] = {str: {}, bytes: {}}
        self._replaced: dict[int, tuple[object, object]] = {}

    def persistent_id(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is str or kind is bytes:
            return self._texts[kind].setdefault(obj, obj)
        if kind in PLAIN:
            return None
        if (known := self._replaced.get(id(obj))) is not None:
            return known[0]
        if kind is set or kind is frozenset:
            return self._replace(obj, [kind.__name__, *sorted(obj, key=_sort_key)])
        if kind is list and len(obj) > _LONG_LIST and PLAIN.issuperset(map(type, obj)):
            return self._replace(obj, ["list", marshal.dumps(obj, 2)])  # It has no references.
        if kind is types.CodeType:
            return self._replace(obj, ["code", _spell(obj)])
        if kind is Snapshot:
            return ["snapshot"]  # Its value was added when it was taken.
        if kind is Shared or issubclass(kind, type):
            if (seen := self._numbered.get(id(obj))) is not None:
                return seen[0]
            self._numbered[id(obj)] = len(self._numbered), obj
        return ["shared", obj._fingerprint or obj._blob_id] if kind is Shared else None

    def _replace(self, obj: object, replacement: object) -> object:
        self._replaced[id(obj)] = replacement, obj
        return replacement

    def reducer_override(self, obj: Any) -> Any:
        reduction = super().reducer_override(obj)
        if isinstance(obj, type) and reduction is not NotImplemented and len(reduction) > 2:
            reduction[2][0].pop("__slotnames__", None)  # Pickling an instance adds it.
        return reduction


def _spell(constant: Any) -> str:
    """Of a code object, or of a part of one."""
    if type(constant) is types.CodeType:
        return f"code{_spell(_code_reduce(constant)[1])}"
    if type(constant) is frozenset:
        return f"{{{','.join(sorted(map(_spell, constant)))}}}"
    if type(constant) is tuple:
        return f"({','.join(map(_spell, constant))})"
    return repr(constant)


def _sort_key(member: Any, depth: int = _MAX_SORT_DEPTH) -> str:
    """Members that it cannot tell apart stay in the set's order."""
    if isinstance(member, type):
        return member.__qualname__
    if isinstance(member, enum.Enum):
        return f"{type(member).__name__}.{member.name}"
    if isinstance(member, frozenset | set):
        parts = sorted(_sort_key(each, depth - 1) for each in member) if depth else []
    elif isinstance(member, tuple) or getattr(member, "__dict__", None):
        fields = member if isinstance(member, tuple) else vars(member).values()
        parts = [_sort_key(each, depth - 1) for each in fields] if depth else []
    else:
        return repr(member)
    return f"{type(member).__name__}({','.join(parts)})"
