"""The values that this process has given to the settings of the user's modules since their import.

A setting is a global that its module assigns once, with a literal, and that the module's own code
changes only in a plain setter. Any other is the module's state, such as a cache, or a flag that
says that a connection is open. That would be false in another process.
"""

import ast
import contextlib
import copy
import datetime
import decimal
import functools
import pathlib
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from treadle._pickling import PLAIN, dump
from treadle._pickling.compiling import quietly
from treadle._pickling.guards import Guard, still_hold
from treadle._pickling.script_changes import Changes

from .comparing import bound_by, defined_by
from .files import File

_MAX_MEMBERS = 256
_SCALARS = PLAIN | {
    *(complex, range, decimal.Decimal, type(pathlib.Path())),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
}
_CONTAINERS = (tuple, list, set, frozenset, dict)
_MISSING = object()


class _Contents:
    def __init__(self, container: object) -> None:
        self._container, self._copy = container, copy.deepcopy(container)

    @property
    def are_same(self) -> bool:
        try:
            return self._container == self._copy
        except Exception:  # It has been given a member such as an array.
            return False


class _Module:
    def __init__(self, names: dict[str, Any], file: File) -> None:
        self.names = names
        self.text = file.data
        self._literals: dict[str, object] = {}
        body = self._parse()
        counts = Counter(name for node in body for name in bound_by(node))
        for node in body:
            if (name := defined_by(node)) and counts[name] == 1 and not name.startswith("__"):
                with contextlib.suppress(AttributeError, TypeError, ValueError):
                    self._literals[name] = ast.literal_eval(vars(node).get("value", node))

    def read(self, guards: list[Guard]) -> dict[str, str]:
        """The pickles, in hexadecimal, of those that have changed."""
        changed = {}
        for name, literal in self._literals.items():
            if (value := self.names.get(name, _MISSING)) is _MISSING:
                continue
            is_data = _is_small_data(value)
            is_changed = not is_data or value != literal or type(value) is not type(literal)
            if is_changed and name in self._state:
                continue
            guards.append((self.names, name, value))
            if is_data and type(value) in _CONTAINERS and not _is_hashable(value):
                guards.append((_Contents(value), "are_same", True))
            if is_data and is_changed:
                changed[name] = dump(value, name).hex()
        return changed

    @functools.cached_property
    def _state(self) -> set[str]:
        """Reading all the functions is slow, and most modules need none of that."""
        return Changes([], [it for it in self._parse() if not _is_setter(it)]).by_any_function()

    def _parse(self) -> list[ast.stmt]:
        with contextlib.suppress(SyntaxError, ValueError, RecursionError), quietly():
            return ast.parse(self.text).body
        return []


class ModuleSettings:
    """Those of one client's bundles. Not thread-safe, but for `guards` and `hold`."""

    def __init__(self) -> None:
        self._modules: dict[str, _Module] = {}
        self._changed: dict[str, dict[str, str]] = {}
        self.guards: list[Guard] = []

    def hold(self) -> bool:
        return still_hold(self.guards, _MISSING)

    def watch(self, files: Iterable[File]) -> bool:
        """Returns whether that takes new guards."""
        count = 0
        for file in files:
            module = sys.modules.get(file.module) if file.name.suffix == ".py" else None
            if type(module) is not type(sys) or not _is_from(vars(module), file):
                continue
            known = self._modules.get(file.module)
            if known is None or known.names is not vars(module) or known.text != file.data:
                self._modules[file.module] = _Module(vars(module), file)
                count += 1
        if count:
            self.read_again()
        return bool(count and self.guards)

    def read_again(self) -> None:
        guards: list[Guard] = []
        self._changed = {name: it.read(guards) for name, it in self._modules.items()}
        self.guards = guards

    def changed_in(self, modules: Iterable[str]) -> dict[str, dict[str, str]]:
        return {name: values for name in modules if (values := self._changed.get(name))}


def _is_from(names: dict[str, Any], file: File) -> bool:
    return file.path == pathlib.Path(names.get("__file__") or "").absolute()


def _is_setter(node: ast.stmt) -> bool:
    """Whether it is a function that does nothing but assign its parameters."""
    if not isinstance(node, ast.FunctionDef):
        return False
    parameters = {it.arg for it in ast.walk(node.args) if isinstance(it, ast.arg)}
    for statement in node.body:
        match statement:
            case ast.Global() | ast.Expr(ast.Constant()):
                continue
            case ast.Assign([ast.Name()], ast.Name(name)) if name in parameters:
                continue
        return False
    return True


def _is_small_data(value: object) -> bool:
    pending = [value]
    for _ in range(_MAX_MEMBERS):
        each: Any = pending.pop()
        if type(each) in _CONTAINERS and len(each) <= _MAX_MEMBERS:
            pending += [*each, *(each.values() if type(each) is dict else ())]
        elif type(each) not in _SCALARS:
            return False
        if not pending:
            return True
    return False


def _is_hashable(value: object) -> bool:
    with contextlib.suppress(TypeError):
        return hash(value) is not None
    return False
