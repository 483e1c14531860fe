"""Finds the names whose values a module's functions overwrite, as they would a scratch array's.

Workers that share such a value spoil each other's results. Those that only add to one do not, and
gain by sharing it. So these are not overwrites: `cache[key] = value`, `log.append(line)`,
`count += 1`, filling what an `if` has found empty, and whatever is done under a lock.
"""

import ast
import dataclasses
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_CLEARING = frozenset(
    {"clear", "fill", "resize", "reverse", "seed", "seek", "setstate", "sort", "truncate"}
)
_PUSHING = frozenset({"append", "appendleft", "add", "heappush"})
_POPPING = frozenset({"pop", "popleft", "remove", "discard", "heappop"})
# These take the value to change as their first argument.
_FUNCTIONS = frozenset({"copyto", "fill_diagonal", "heapify", "putmask", "readinto", "shuffle"})
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "__setstate__"})


@dataclasses.dataclass
class Overwrites:
    """One function's, by the names that it uses. They may be global or not."""

    assigned: set[str] = dataclasses.field(default_factory=set)
    """It declares them global, and assigns to them."""
    changed: set[str] = dataclasses.field(default_factory=set)
    """It changes their values in place."""
    attributes: set[str] = dataclasses.field(default_factory=set)
    """It sets attributes of their values."""
    members: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    """Of what it changes in place, each name and attribute such as `module.name`."""
    locked: set[str] = dataclasses.field(default_factory=set)
    """It uses them under a lock."""
    calls: list[ast.Call] = dataclasses.field(default_factory=list)
    aliases: dict[str, set[str]] = dataclasses.field(default_factory=dict)
    """Each variable that may hold another's value, or a part of it."""

    def roots(self, value: ast.expr) -> set[str]:
        """The names whose values it is, or is a part or a view of."""
        while isinstance(value, ast.Attribute | ast.Subscript):
            value = value.value
        if not isinstance(value, ast.Name):
            return set()
        return {value.id, *self.aliases.get(value.id, ())}


class Finder:
    """Reads a module's functions as they are asked for."""

    def __init__(self, functions: list[Function]) -> None:
        self._found: dict[Function, Overwrites] = {}
        self._named: dict[str, list[Function]] = {}
        for function in functions:
            if not isinstance(function, ast.Lambda) and function.name not in _CONSTRUCTORS:
                self._named.setdefault(function.name, []).append(function)

    def of(self, function: Function) -> Overwrites:
        """It includes what the function hands to another to change."""
        if function not in self._found:
            self._found[function] = own = _Reader(function).found
            for call in own.calls:
                for callee in self.callees(call):
                    for parameter, argument in _bind(call, callee):
                        if (roots := own.roots(argument)) and self._changes(callee, parameter):
                            own.changed |= roots
        return self._found[function]

    def callees(self, call: ast.Call) -> list[Function]:
        """A call is taken to reach any function or method of its name."""
        return self._named.get(_name_called(call), [])

    def _changes(self, function: Function, name: str | None) -> bool:
        found = self.of(function)
        return name in found.changed or name in found.attributes


def _name_called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _receiver_and_arguments(call: ast.Call) -> tuple[ast.expr | None, list[ast.expr]]:
    match call:
        case ast.Call(ast.Attribute(ast.Name(owner)), [ast.Name("self") as receiver, *others]):
            if owner.lstrip("_").istitle() or not (owner.islower() or owner.isupper()):
                return receiver, others  # As in `Base.clear(self)`.
    return getattr(call.func, "value", None), call.args


def _bind(call: ast.Call, callee: Function) -> Iterator[tuple[str | None, ast.expr]]:
    parameters = [each.arg for each in (*callee.args.posonlyargs, *callee.args.args)]
    receiver, arguments = _receiver_and_arguments(call)
    if (receiver is not None) == (parameters[:1] in (["self"], ["cls"])):
        yield from zip(parameters, [receiver, *arguments] if receiver else arguments, strict=False)
        yield from ((each.arg, each.value) for each in call.keywords)


def _paths_in(node: ast.AST) -> set[str]:
    """Such as "cache" and "self.cache"."""
    return set(map(_path_of, ast.walk(node))) - {"", "self", "cls"}


def _path_of(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_path_of(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _paths_written(statements: list[ast.stmt]) -> set[str]:
    paths = set()
    for node in (it for statement in statements for it in ast.walk(statement)):
        if isinstance(node, ast.Call) and _name_called(node) in _CLEARING | {"update", "extend"}:
            paths.add(_path_of(getattr(node.func, "value", node.func)))
        elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            paths.add(_path_of(node.value if isinstance(node, ast.Subscript) else node))
    return paths


def _fills_lazily(check: ast.If, guarded: list[ast.stmt]) -> bool:
    """A test for equality is how a cache of one entry starts, and that is overwritten."""
    is_equality = any(isinstance(it, ast.Eq | ast.NotEq) for it in ast.walk(check.test))
    return not is_equality and not _paths_in(check.test).isdisjoint(_paths_written(guarded))


class _Reader:
    """Reads a function in order, with the functions inside it."""

    def __init__(self, function: Function) -> None:
        self.found = Overwrites()
        self._globals: set[str] = set()
        self._counters: set[str] = set()  # Those of loops over places.
        self._pushed: set[str] = set()
        self._read(function)

    def _read(self, node: ast.AST) -> None:
        match node:
            case ast.With(items) | ast.AsyncWith(items) if any(
                isinstance(it.context_expr, ast.Name | ast.Attribute) for it in items
            ):
                self.found.locked |= _paths_in(node)
                return
            case ast.Global(names):
                self._globals.update(names)
            case ast.For(target, ast.Call(ast.Name("range" | "enumerate"))):
                counter = target.elts[0] if isinstance(target, ast.Tuple) else target
                self._counters |= _paths_in(counter)
            case ast.For(target, value) | ast.Assign([target], value):
                self._note_aliases(target, value)
            case ast.AugAssign(target, operator, value):
                if isinstance(operator, ast.Sub) or _is_slice(target):
                    self._note_target(target)  # What is taken away again is no count.
                self._read(value)
                return
            case ast.Call():
                self._note_call(node)
            case ast.expr() if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
                self._note_target(node)
        for _, field in ast.iter_fields(node):
            if isinstance(field, list):
                self._read_all(field)
            elif isinstance(field, ast.AST):
                self._read(field)

    def _read_all(self, nodes: list[object]) -> None:
        for at, node in enumerate(nodes):
            if isinstance(node, ast.If):
                rest = [it for it in nodes[at + 1 :] if isinstance(it, ast.stmt)]
                if _fills_lazily(node, node.body):
                    self._read_all([*node.orelse])
                    continue
                is_done = isinstance(node.body[-1], ast.Return) and isinstance(
                    node.test, ast.Name | ast.Attribute | ast.Compare
                )
                if is_done and _fills_lazily(node, rest):
                    return
            if isinstance(node, ast.AST):
                self._read(node)

    def _note_aliases(self, target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Tuple(targets), ast.Tuple(values):
                for each in zip(targets, values, strict=False):
                    self._note_aliases(*each)
            case ast.Name(name), ast.Subscript(_, index) if not self._is_place(index):
                self.found.aliases.pop(name, None)  # One entry of a table, which has its own key.
            case ast.Name(name), _:
                self.found.aliases[name] = self.found.roots(value)

    def _note_target(self, target: ast.expr) -> None:
        match target:
            case ast.Name(name) if name in self._globals:
                self.found.assigned.add(name)
            case ast.Attribute(ast.Name()):
                self.found.attributes |= self.found.roots(target)
            case ast.Attribute() | ast.Subscript():
                self._note_change(target)

    def _note_call(self, call: ast.Call) -> None:
        self.found.calls.append(call)
        name, receiver = _name_called(call), _receiver_and_arguments(call)[0]
        if name in _FUNCTIONS or name.startswith("heap"):
            receiver = call.args[0] if call.args else None
        for keyword in call.keywords:
            if keyword.arg == "out":
                self._note_change(keyword.value)
        if receiver is None:
            return
        if name in _PUSHING:
            self._pushed.add(_path_of(receiver))
        # Taking first and putting back later is how a pool is used, which must stay shared.
        is_stack = name in _POPPING and _path_of(receiver) in self._pushed
        if name in _CLEARING or name in _FUNCTIONS or is_stack:
            self._note_change(receiver)

    def _note_change(self, value: ast.expr) -> None:
        part = value
        while isinstance(part, ast.Attribute | ast.Subscript):
            if isinstance(part, ast.Subscript) and not self._is_place(part.slice):
                return
            if isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name):
                self.found.members.add((part.value.id, part.attr))
            part = part.value
        self.found.changed |= self.found.roots(value)

    def _is_place(self, index: ast.expr) -> bool:
        """Whether other items use the same one."""
        if isinstance(index, ast.Tuple):
            return all(map(self._is_place, index.elts))
        return isinstance(index, ast.Slice) or _paths_in(index) <= self._counters


def _is_slice(target: ast.expr) -> bool:
    return isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice)
