"""Finds the functions and classes of a script that hold something which can change."""

import contextvars
import dis
import enum
import functools
import re
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cloudpickle.cloudpickle import (
    _extract_code_globals,
    _get_cell_contents,
    _should_pickle_by_reference,
)

from treadle._pickling import Pickled, classes
from treadle._pickling.snapshots import IMMUTABLE
from treadle._worker_state import STATE

from . import class_attributes

_ASSIGNMENTS = frozenset(dis.opmap[it] for it in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF"))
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
    contents.note_assignments()
    for cls, attributes in contents.classes:
        class_attributes.adopt(cls)
        for name, own in attributes.items():
            if contents.needs_own(name, own):
                class_attributes.add(cls, name, own, functools.partial(_load_again, pickled))
    return OwnItems(value) if has_items and contents.has_other_state() else value


def _load_again(pickled: Pickled) -> None:
    if _LOADING.get(None) is None:
        load(pickled)


def note_function(function: FunctionType) -> None:
    if (contents := _LOADING.get(None)) is not None:
        contents.functions.add(function)


def install() -> None:
    classes.on_loaded = _note_class
    class_attributes.install()


def _note_class(cls: type, attributes: dict[str, Any]) -> None:
    if (contents := _LOADING.get(None)) is not None:
        contents.classes.append((cls, attributes))


class _Contents:
    """What one pickle has brought by value."""

    def __init__(self) -> None:
        self.functions: set[FunctionType] = set()
        self.classes: list[tuple[type, dict[str, Any]]] = []
        self._methods: set[FunctionType] = set()  # And all that they call.
        self._assigned: set[str] = set()

    def note_assignments(self) -> None:
        """The worker's functions share their globals, so those of earlier pickles count too."""
        self._assigned = STATE.get().setdefault(_Contents, set()) if self.functions else set()
        self._assigned.update(*(_assigned_names(it.__code__) for it in self.functions))

    def needs_own(self, name: str, value: object) -> bool:
        if not (class_attributes.is_data(name) or hasattr(type(value), "__get__")):
            return False
        found = self._has_state(value, seen := set[FunctionType]())
        self._methods |= seen
        return found

    def has_other_state(self) -> bool:
        others = self.functions - self._methods
        return any(self._has_state(it, set(), with_cells=False) for it in others)

    def _has_state(self, value: Any, seen: set[FunctionType], *, with_cells: bool = True) -> bool:
        if type(value) is FunctionType:
            if value in seen or _should_pickle_by_reference(value):
                return False
            seen.add(value)
            names = _extract_code_globals(value.__code__)
            if not self._assigned.isdisjoint([*names, *value.__code__.co_freevars]):
                return True
            parts = [*map(value.__globals__.get, names), *(value.__defaults__ or ())]
            parts += map(_get_cell_contents, (with_cells and value.__closure__) or ())
            parts += [*(value.__kwdefaults__ or {}).values(), *vars(value).values()]
        elif type(value) in (tuple, frozenset):
            parts = list(value)
        elif hasattr(type(value), "__get__") and not isinstance(value, MethodType):
            parts = [getattr(value, name, None) for name in _WRAPPED]
        else:
            return type(value) not in IMMUTABLE and not isinstance(value, _WITHOUT_STATE)
        return any([self._has_state(part, seen) for part in parts])  # noqa: C419  `seen` gets all.


def _assigned_names(code: CodeType) -> frozenset[str]:
    may_assign = not _ASSIGNMENTS.isdisjoint(code.co_code[::2])  # Decoding it is slow.
    steps = (
        [it for it in dis.get_instructions(code) if it.opcode in _ASSIGNMENTS] if may_assign else []
    )
    inner = (_assigned_names(it) for it in code.co_consts if isinstance(it, CodeType))
    return frozenset(it.argval for it in steps if it.argval not in code.co_cellvars).union(*inner)
