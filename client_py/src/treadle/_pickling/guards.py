"""When a function would pickle as it did before, so that it need not be pickled again."""

import dis
import functools
import itertools
import types
from collections.abc import Iterable
from typing import Any

from cloudpickle.cloudpickle import _extract_code_globals, _should_pickle_by_reference

from . import PLAIN, Shared

Guard = tuple[object, str | None, object]
"""A dict and a key, or an object and an attribute; and the very value that it must still have.
Without a key, the dict must still be empty."""

HASHED_BY_IDENTITY: tuple[type, ...] = (types.FunctionType, types.BuiltinFunctionType, type)
"""Only a callable of these types can be the key under which its guards are kept."""

_MAX_GUARDS = 160
_MAX_MEMBERS = 64
_PICKLED_ATTRIBUTES = ("__defaults__", "__doc__", "__module__", "__name__", "__qualname__")
_WRITES = frozenset(["STORE_GLOBAL", "DELETE_GLOBAL"])
_REFLECTIVE = frozenset(["globals", "vars", "setattr", "exec", "eval", "__dict__", "__globals__"])


def guards_for(function: object, missing: object) -> list[Guard] | None:
    """None if it holds anything that could change unseen, or that it could change itself.

    `missing` stands for the value of a name that has none.
    """
    finder = _Finder(missing)
    return finder.guards if finder.is_fixed(function) else None


def still_hold(guards: Iterable[Guard], missing: object) -> bool:
    """As the lane's extension checks them."""
    for holder, name, value in guards:
        if name is None:
            if holder:
                return False
        elif isinstance(holder, dict):
            if holder.get(name, missing) is not value:
                return False
        elif getattr(holder, name, missing) is not value:
            return False
    return True


class _Finder:
    def __init__(self, missing: object) -> None:
        self.guards: list[Guard] = []
        self._missing = missing
        self._seen: set[types.FunctionType] = set()

    def is_fixed(self, value: Any) -> bool:
        kind = type(value)
        if kind in PLAIN or kind in (complex, range, Shared) or value is self._missing:
            return True
        if kind in (tuple, frozenset):
            return len(value) <= _MAX_MEMBERS and all(map(self.is_fixed, value))
        if kind is types.BuiltinFunctionType:
            return isinstance(value.__self__, types.ModuleType)
        if kind is not types.FunctionType and not isinstance(value, type | types.ModuleType):
            return False
        if _should_pickle_by_reference(value):
            return True
        return kind is types.FunctionType and self._is_fixed_function(value)

    def _is_fixed_function(self, function: types.FunctionType) -> bool:
        if function in self._seen:
            return True
        self._seen.add(function)
        code, keywords = function.__code__, function.__kwdefaults__
        if vars(function) or _writes(code, frozenset(code.co_freevars)):
            return False
        self.guards += [(function, "__code__", code), (function, "__kwdefaults__", keywords)]
        self.guards += [(function, "__dict__", vars(function)), (vars(function), None, None)]
        return (
            self._guard(function, _PICKLED_ATTRIBUTES)
            and self._guard(keywords, keywords or ())
            and self._guard(function.__globals__, _extract_code_globals(code))
            and all(self._guard_cell(cell) for cell in function.__closure__ or ())
        )

    def _guard_cell(self, cell: types.CellType) -> bool:
        try:
            return self._guard(cell, ["cell_contents"])
        except ValueError:
            return False  # It is still empty.

    def _guard(self, holder: Any, names: Iterable[str]) -> bool:
        for name in names:
            is_dict = isinstance(holder, dict)
            value = holder.get(name, self._missing) if is_dict else getattr(holder, name)
            self.guards.append((holder, name, value))
            if len(self.guards) > _MAX_GUARDS or not self.is_fixed(value):
                return False
        return True


@functools.lru_cache(maxsize=1024)
def _writes(code: types.CodeType, captured: frozenset[str]) -> bool:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return (
        not _REFLECTIVE.isdisjoint(code.co_names)
        or any(_is_write(before, step, captured) for before, step in itertools.pairwise(steps))
        or any(_writes(it, captured) for it in code.co_consts if isinstance(it, types.CodeType))
    )


def _is_write(before: dis.Instruction, step: dis.Instruction, captured: frozenset[str]) -> bool:
    if step.opname == "STORE_ATTR":  # It may be one of a function.
        return before.opname == "LOAD_GLOBAL" or (
            before.opname == "LOAD_DEREF" and before.argval in captured
        )
    return step.opname in _WRITES or (step.opname.endswith("E_DEREF") and step.argval in captured)
