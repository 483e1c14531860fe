"""Keeps values as they are when they are handed over, until many are pickled together.

One pickle of a list would hold each value as it is by then, and would load an object that two of
them hold as one object.
"""

import datetime
import functools
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from treadle._errors import SerializationError

from . import json_codec
from .pickler import Pickler
from .shared import Needs, Shared, Snapshot

IMMUTABLE = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, Shared}
    | {datetime.date, datetime.time, datetime.datetime, datetime.timedelta}
)

_MAX_DEFINITIONS = 32
_MAX_CANDIDATES = 256
_MAX_DEPTH = 4
# Moves the next of the `buffers` of pickle.loads into its memo.
_RECALL = pickle.NEXT_BUFFER + pickle.MEMOIZE + pickle.POP


class Snapshots:
    """For one thread at a time."""

    def __init__(
        self,
        target: str | None = None,
        on_pickled: Callable[[object], None] | None = None,
        **options: Any,
    ) -> None:
        """`on_pickled` sees each value that becomes a Snapshot. The rest are as for Pickler."""
        self._on_pickled = on_pickled
        self.pickled_bytes = 0
        self._target = target
        self._options = options
        self._pickler: _SeparatePickler | None = None

    def take(self, value: Any) -> Any:
        """Gives what pickles as `value` does now, and shares nothing mutable with it.

        If `value` cannot be pickled, nor can that.
        """
        kind = type(value)
        if kind is dict:
            if _are_immutable(map(type, value.values())) and _are_immutable(map(type, value)):
                return value.copy()
        elif kind is list or kind is set:
            if _are_immutable(map(type, value)):
                return value.copy()
        elif kind is Snapshot or _is_immutable(value, _MAX_DEPTH):
            return value
        elif _is_plain_array(value):
            return value.copy("A")
        try:
            return self._copy(value)
        except Exception as error:
            return _Unpicklable(error)

    def _copy(self, value: object) -> object:
        if self._pickler is None:
            self._pickler = _SeparatePickler(self._target, **self._options)
        snapshot = self._pickler.take(value)
        self.pickled_bytes += len(snapshot.data)
        if self._on_pickled is not None:
            self._on_pickled(value)
        return snapshot


class JsonSnapshots(Snapshots):
    """For values that will be written as JSON."""

    def _copy(self, value: object) -> object:
        try:
            text = json_codec.dump(value, "a value")
            self.pickled_bytes += len(text)
            return json_codec.load(text, "a value")
        except SerializationError:
            return value  # Writing it will say what is wrong.


_are_immutable = IMMUTABLE.issuperset


def _is_immutable(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind is tuple or (issubclass(kind, tuple) and not hasattr(value, "__dict__")):
        return _are_immutable(map(type, value)) or (
            depth > 0 and all(_is_immutable(each, depth - 1) for each in value)
        )
    if kind in IMMUTABLE or kind is getattr(sys.modules.get("decimal"), "Decimal", None):
        return True
    return kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].number)


def _is_plain_array(value: Any) -> bool:
    is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_array and value.flags.writeable and not value.dtype.hasobject


class _Unpicklable:
    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> NoReturn:
        raise self._error.with_traceback(None)


class _SeparatePickler(Pickler):
    """Gives each value a pickle of its own.

    Classes and functions cost far more than most values. So those that come again are left out:
    they travel once with the loader, and each pickle begins by putting them in its memo.
    """

    def __init__(self, target: str | None, **options: Any) -> None:
        self._file = io.BytesIO()
        self._all_needs = Needs()
        super().__init__(self._file, target, self._all_needs, **options)
        self._candidates: dict[int, object] = {}
        self._definitions: list[object] = []
        self._first_memo: dict[int, tuple[int, object]] = {}
        self._load = functools.partial(pickle.loads, buffers=self._definitions)

    def take(self, value: object) -> Snapshot:
        self.memo = self._first_memo
        self._file.write(_RECALL * len(self._definitions))
        try:
            self.dump(value)
            return Snapshot(self._file.getvalue(), self._load, self._all_needs)
        finally:
            self._file.seek(0)
            self._file.truncate()

    def reducer_override(self, obj: Any) -> Any:
        reduction = super().reducer_override(obj)
        if len(self._definitions) < _MAX_DEFINITIONS and _is_definition(obj):
            self._note(obj)
        return reduction

    def _note(self, definition: object) -> None:
        key = id(definition)
        if key not in self._candidates:
            if len(self._candidates) == _MAX_CANDIDATES:
                self._candidates.clear()
            self._candidates[key] = definition
        elif key not in self._first_memo:
            self._first_memo[key] = len(self._definitions), definition
            self._definitions.append(definition)


def _is_definition(obj: Any) -> bool:
    """A closure is not one: what it has captured is part of the value."""
    kind = type(obj)
    if kind is types.FunctionType:
        return not obj.__closure__
    if kind is types.BuiltinFunctionType:
        return isinstance(obj.__self__, types.ModuleType)
    return kind is types.CodeType or issubclass(kind, type)
