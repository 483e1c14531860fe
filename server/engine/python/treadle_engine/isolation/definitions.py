"""The functions and classes of a script, where they hold something that can change.

A job has one copy of each class, since its instances pass between workers. So an attribute that is
mutable, or a method that reaches a mutable global, is replaced by a descriptor. That finds the
worker's own.
"""

import abc
import contextvars
import dis
import enum
import functools
import operator
import re
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cloudpickle.cloudpickle import _extract_code_globals, _get_cell_contents

from treadle._pickling import Pickled, classes, identity
from treadle._pickling.snapshots import IMMUTABLE
from treadle._worker_state import STATE

from ..scope import current_scope

_ASSIGNMENTS = frozenset(["STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF"])
_WRAPPED = ("__func__", "__wrapped__", "func", "fget", "fset", "fdel")
_WITHOUT_STATE = (type, ModuleType, BuiltinFunctionType, enum.Enum, re.Pattern)
_LOADING: contextvars.ContextVar[_Contents] = contextvars.ContextVar("treadle.loading")


class OwnItems(list[Any]):
    """Items that share a function with mutable globals. Each worker loads them for itself."""


def load(pickled: Pickled, *, has_items: bool = False) -> Any:
    """For a map or a MapReduce, on a worker that is about to use the value."""
    token = _LOADING.set(contents := _Contents())
    try:
        value = pickled.load()
    finally:
        _LOADING.reset(token)
    for cls, attributes in contents.classes:
        for name, own in attributes.items():
            if contents.needs_descriptor(cls, name, own):
                _add_attribute(cls, name, own, pickled)
    return OwnItems(value) if has_items and contents.has_other_state() else value


def note_function(function: FunctionType) -> None:
    if (contents := _LOADING.get(None)) is not None:
        contents.functions.add(function)


def install() -> None:
    classes.on_loaded = _note_class


def _note_class(cls: type, attributes: dict[str, Any]) -> None:
    if (contents := _LOADING.get(None)) is not None:
        contents.classes.append((cls, attributes))


class _Contents:
    """What one pickle has brought by value."""

    def __init__(self) -> None:
        self.functions: set[FunctionType] = set()
        self.classes: list[tuple[type, dict[str, Any]]] = []
        self._methods: set[FunctionType] = set()  # And all that they call.

    @functools.cached_property
    def _assigned(self) -> set[str]:
        return {name for it in self.functions for name in _assigned_names(it.__code__)}

    def needs_descriptor(self, cls: type, name: str, value: object) -> bool:
        # Another metaclass may read the class's dict, and the standard library's read these names.
        is_data = type(cls) in (type, abc.ABCMeta) and not name.startswith(("__", "_abc_"))
        if not (is_data or hasattr(type(value), "__get__")):
            return False
        found = self._has_state(value, seen := set[FunctionType]())
        self._methods |= seen
        return found

    def has_other_state(self) -> bool:
        others = (it for it in self.functions - self._methods if not it.__closure__)
        return any(self._has_state(function, set()) for function in others)

    def _has_state(self, value: Any, seen: set[FunctionType]) -> bool:
        if type(value) is FunctionType:
            if value in seen or value not in self.functions:
                return False
            seen.add(value)
            names = _extract_code_globals(value.__code__)
            if not self._assigned.isdisjoint([*names, *value.__code__.co_freevars]):
                return True
            parts = [*map(value.__globals__.get, names), *(value.__defaults__ or ())]
            parts += map(_get_cell_contents, value.__closure__ or ())
            parts += [*(value.__kwdefaults__ or {}).values(), *vars(value).values()]
        elif type(value) in (tuple, frozenset):
            parts = list(value)
        elif hasattr(type(value), "__get__") and not isinstance(value, MethodType):
            parts = [getattr(value, name, None) for name in _WRAPPED]
        else:
            return type(value) not in IMMUTABLE and not isinstance(value, _WITHOUT_STATE)
        return any([self._has_state(part, seen) for part in parts])  # noqa: C419  `seen` gets all.


def _assigned_names(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname in _ASSIGNMENTS and step.argval not in code.co_cellvars:
            yield step.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _assigned_names(constant)


def _add_attribute(cls: type, name: str, value: object, pickled: Pickled) -> None:
    with identity.LOCK:
        descriptor = vars(cls).get(name)
        if type(descriptor) is type(value):
            kind = _DataAttribute if hasattr(type(value), "__set__") else _Attribute
            setattr(cls, name, descriptor := kind(value, pickled))
    if isinstance(descriptor, _Attribute):
        STATE.get().setdefault(descriptor, value)


class _Attribute:
    def __init__(self, first: object, pickled: Pickled) -> None:
        self._first, self._pickled, self._job = first, pickled, _job_id()
        self._bind = getattr(type(first), "__get__", None)

    def __get__(self, instance: object, cls: type | None = None) -> Any:
        try:
            value = STATE.get()[self]
        except KeyError:
            value = self._own()
        return value if self._bind is None else self._bind(value, instance, cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._own()], 0)

    def _own(self) -> Any:
        """A worker may meet the class in items that another has loaded."""
        if self not in STATE.get() and _job_id() == self._job and _LOADING.get(None) is None:
            load(self._pickled)
        return STATE.get().get(self, self._first)


class _DataAttribute(_Attribute):
    def __set__(self, instance: object, value: object) -> None:
        self._own().__set__(instance, value)

    def __delete__(self, instance: object) -> None:
        self._own().__delete__(instance)


def _job_id() -> str | None:
    scope = current_scope()
    return None if scope is None else scope._job_id
