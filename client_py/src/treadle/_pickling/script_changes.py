"""Reads from a script's source which globals its code assigns, or plainly changes in place."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_MUTATORS = frozenset(
    [
        "add",
        "append",
        "appendleft",
        "clear",
        "discard",
        "extend",
        "fill",
        "insert",
        "pop",
        "popitem",
        "remove",
        "reverse",
        "setdefault",
        "sort",
        "update",
    ]
)
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class _Body(NamedTuple):
    changes: set[str]
    calls: set[str]


class Changes:
    """A call is taken to reach any function or method of its name."""

    def __init__(self, guarded: Sequence[ast.stmt], rest: Sequence[ast.stmt]) -> None:
        self._named: dict[str, list[_Body]] = {}
        self._read(rest, set())
        self._guarded = self._read(guarded, set())

    def by_guarded_code(self) -> set[str]:
        return self._guarded.changes | self.by_calling(self._guarded.calls)

    def by_any_function(self) -> set[str]:
        return self.by_calling(self._named)

    def by_calling(self, names: Iterable[str]) -> set[str]:
        changes: set[str] = set()
        fresh, seen = set(names), set[str]()
        while fresh := fresh - seen:
            seen |= fresh
            bodies = [it for name in fresh for it in self._named.get(name, ())]
            changes.update(*(it.changes for it in bodies))
            fresh = set[str]().union(*(it.calls for it in bodies))
        return changes

    def _read(self, roots: Sequence[ast.AST], variables: set[str]) -> _Body:
        """`variables` are the names that are no globals there."""
        body = _Body(set(), set())
        for node in _without_inner_functions(roots):
            if isinstance(node, _Function):
                name = getattr(node, "name", "<lambda>")
                self._named.setdefault(name, []).append(self._read_function(node, variables))
            elif isinstance(node, ast.ClassDef):
                self._named.setdefault(node.name, []).append(_Body(set(), _special_methods(node)))
            elif isinstance(node, ast.Call):
                body.calls.add(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
            elif (name := _changed_by(node)) and name not in variables:
                body.changes.add(name)
        return body

    def _read_function(self, function: _Function, outer: set[str]) -> _Body:
        roots = [function.body] if isinstance(function, ast.Lambda) else function.body
        nodes = list(_without_inner_functions(roots))
        own = {it.arg for it in ast.walk(function.args) if isinstance(it, ast.arg)}
        own |= {it.id for it in nodes if isinstance(it, ast.Name) and _changed_by(it)}
        declared = {name for it in nodes if isinstance(it, ast.Global) for name in it.names}
        return self._read(roots, (outer | own) - declared)


def _without_inner_functions(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _Function):
            pending += ast.iter_child_nodes(node)


def _special_methods(definition: ast.ClassDef) -> set[str]:
    """They run without being named."""
    names = (getattr(it, "name", "") for it in definition.body)
    return {name for name in names if name.startswith("__")}


def _changed_by(node: ast.AST) -> str:
    """The variable, if there is one."""
    if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        return ""
    if isinstance(node.ctx, ast.Load) and getattr(node, "attr", "") not in _MUTATORS:
        return ""
    holder: ast.expr = node
    while isinstance(holder, ast.Attribute | ast.Subscript):
        holder = holder.value
    return holder.id if isinstance(holder, ast.Name) else ""
