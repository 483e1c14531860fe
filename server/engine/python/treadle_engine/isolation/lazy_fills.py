"""Keeps workers from a global that another is still filling, and from filling it twice.

if TABLE is None:           if TABLE is None or __treadle_filling__:
    TABLE = {}                  with __treadle_fills__.lock("TABLE"):
    ...                             if TABLE is None:
                                        with __treadle_fills__.during(): ...
"""

import ast
import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from .overwrites import Block, statements_in, tested_as_empty

FILLS = "__treadle_fills__"
FILLING = "__treadle_filling__"

_ADDING = frozenset({"add", "append", "extend", "setdefault", "update"})


class Fills:
    """One module's. Thread-safe."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._locks: dict[str, threading.RLock] = {}
        self._counting = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # It is among the globals of functions whose original code travels.

    def lock(self, name: str) -> threading.RLock:
        return self._locks.setdefault(name, threading.RLock())

    @contextlib.contextmanager
    def during(self) -> Iterator[None]:
        try:
            self._count(1)
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._counting:
            self._namespace[FILLING] += change


def guard_fills(body: Block, names: set[str]) -> bool:
    """Returns whether the function fills any of these globals."""
    found = [(it, name) for it in statements_in(body) if (name := _filled(it)) in names]
    for check, name in found:
        assert isinstance(check, ast.If)
        filling = ast.If(check.test, [_with("during", [], check.body)], [])
        guarded = _with("lock", [ast.Constant(name)], [filling])
        check.test, check.body = (
            ast.BoolOp(ast.Or(), [check.test, ast.Name(FILLING, ast.Load())]),
            [guarded],
        )
        ast.fix_missing_locations(check)
    return bool(found)


def _with(method: str, arguments: list[ast.expr], body: Block) -> ast.With:
    call = ast.Call(ast.Attribute(ast.Name(FILLS, ast.Load()), method, ast.Load()), arguments, [])
    return ast.With([ast.withitem(call)], body)


def _filled(statement: ast.stmt) -> str | None:
    if not isinstance(statement, ast.If) or statement.orelse:
        return None
    if not isinstance(tested := tested_as_empty(statement.test), ast.Name):
        return None
    nodes = (node for each in statement.body for node in ast.walk(each))
    return tested.id if any(_adds_to(tested.id, node) for node in nodes) else None


def _adds_to(name: str, node: ast.AST) -> bool:
    match node:
        case ast.Name(found, ast.Store()) | ast.Subscript(ast.Name(found), _, ast.Store()):
            return found == name
        case ast.Attribute(ast.Name(found), method):
            return found == name and method in _ADDING
    return False
