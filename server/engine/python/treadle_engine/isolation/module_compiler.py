"""Compiles a user's module so that each worker can have its own of the globals that it overwrites.

With `G` for the module's ModuleGlobals, and `BUSY` for whether any worker has claimed a name:

    def total(i):           def total(i):
                                G.claim("BUFFER")
        BUFFER[:] = i           (G["BUFFER"] if BUSY else BUFFER)[:] = i
"""

import ast
import dis
import re
from collections.abc import Callable, Iterator
from types import CodeType
from typing import NamedTuple, TypeGuard

from treadle._pickling.code import send_as

from . import overwrites
from .overwrites import Function

GLOBALS = "__treadle_globals__"
BUSY = "__treadle_busy__"

_GLOBAL_USES = {dis.opmap[f"{verb}_GLOBAL"] for verb in ("LOAD", "STORE", "DELETE")}

_WORD = re.compile(rb"[\w\x80-\xff]+")
_WORD_NOT_CALLED = re.compile(rb"[\w\x80-\xff]++(?!\()")

type Place = tuple[int | None, int | None, int | None]
"""A line, and two columns."""


class Compiled(NamedTuple):
    code: CodeType
    names: frozenset[str] = frozenset()
    """The globals that its functions overwrite."""
    changed: frozenset[str] = frozenset()
    """Those of them whose values they change in place."""
    members: frozenset[tuple[str, str]] = frozenset()
    """The attributes of those that they change in place."""


def compile_module(source: bytes, path: str, is_own: Callable[[str], bool]) -> Compiled:
    """`is_own` tells whether a top-level package is the user's."""
    original = compile(source, path, "exec", dont_inherit=True)
    tree = ast.parse(source, path)
    data, definitions = _names_bound(tree, is_own)
    functions = list(_functions_in(tree))
    finder = overwrites.Finder(functions)
    found = {it: finder.of(it) for it in _mentioning(functions, source, data, definitions)}
    data = data.union(*(it.assigned for it in found.values()))
    in_place = {
        function: own.changed & (data | definitions) | own.attributes & data
        for function, own in found.items()
    }
    suspects = set[str]().union(*in_place.values(), *(it.assigned for it in found.values()))
    suspects = suspects.difference(*(it.locked for it in found.values()))
    uses = dict(_global_uses(original, suspects))
    claims = {
        function: (own.assigned | in_place[function]) & suspects & _globals_in(function, uses)
        for function, own in found.items()
        if own.assigned or in_place[function]
    }
    if not (names := frozenset[str]().union(*claims.values())):
        return Compiled(original)
    names -= _not_rewritable(tree, uses)
    changed = frozenset[str]().union(*(in_place[it] & claims[it] for it in claims)) & names
    members = frozenset(it for each in claims for it in found[each].members if it[0] in changed)
    _pass_to_callers(claims, functions, finder)
    tree = ast.fix_missing_locations(_Rewriter(names, uses, claims).visit(tree))
    code = compile(tree, path, "exec", dont_inherit=True)
    _send_originals(code, original)
    return Compiled(code, names, changed, members)


def _mentioning(
    functions: list[Function], source: bytes, data: set[str], definitions: set[str]
) -> Iterator[Function]:
    """Reading a function costs several times as much as compiling it, so most are passed over."""
    lines, words = source.splitlines(), {name.encode() for name in (*data, "global")}
    subjects = {name.encode() for name in definitions}
    for function in functions:
        text = b"\n".join(lines[function.lineno - 1 : function.end_lineno])
        if not words.isdisjoint(_WORD.findall(text)) or not subjects.isdisjoint(
            _WORD_NOT_CALLED.findall(text)
        ):
            yield function


def _outside_functions(node: ast.AST, *, with_classes: bool) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, Function) and (with_classes or type(child) is not ast.ClassDef):
            yield from _outside_functions(child, with_classes=with_classes)


def _functions_in(tree: ast.Module) -> Iterator[Function]:
    return (it for it in _outside_functions(tree, with_classes=True) if isinstance(it, Function))


def _names_bound(tree: ast.Module, is_own: Callable[[str], bool]) -> tuple[set[str], set[str]]:
    """Those that are assigned; and those of classes, and of what comes from the user's modules."""
    data, definitions = set[str](), set[str]()
    for node in _outside_functions(tree, with_classes=False):
        match node:
            case ast.Assign(targets, value) if not _is_fixed(value):
                data.update(
                    it.id for each in targets for it in ast.walk(each) if type(it) is ast.Name
                )
            case ast.AnnAssign(ast.Name(name), _, value) if not _is_fixed(value):
                data.add(name)
            case ast.ClassDef(name):
                definitions.add(name)
            case ast.ImportFrom(module, names, level) if level or is_own(_top(module or "")):
                definitions.update(it.asname or it.name for it in names)
            case ast.Import(names):
                definitions.update(
                    it.asname or _top(it.name) for it in names if is_own(_top(it.name))
                )
    return data, definitions


def _is_fixed(value: ast.expr | None) -> bool:
    match value:
        case ast.Constant(constant):
            return constant is not None  # A function may put something in its place.
        case ast.Call(ast.Attribute(_, name) | ast.Name(name)):
            return name in ("getLogger", "compile", "TypeVar", "frozenset")
    return False


def _top(module: str) -> str:
    return module.partition(".")[0]


def _inner_codes(code: CodeType) -> list[CodeType]:
    return [it for it in code.co_consts if isinstance(it, CodeType)]


def _global_uses(code: CodeType, names: set[str]) -> Iterator[tuple[Place, str]]:
    """Where the code inside this one uses those as globals. The compiler knows that best."""
    for inner in _inner_codes(code) if names else ():
        for step in () if names.isdisjoint(inner.co_names) else dis.get_instructions(inner):
            if step.opcode in _GLOBAL_USES and step.argval in names and (at := step.positions):
                yield (at.lineno, at.col_offset, at.end_col_offset), step.argval
        yield from _global_uses(inner, names)


def _globals_in(function: Function, uses: dict[Place, str]) -> set[str]:
    return {it.id for it in ast.walk(function) if _is_global(it, uses)}


def _place_of(name: ast.Name) -> Place:
    return name.lineno, name.col_offset, name.end_col_offset


def _is_global(node: ast.AST, uses: dict[Place, str]) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and uses.get(_place_of(node)) == node.id


def _not_rewritable(tree: ast.Module, uses: dict[Place, str]) -> set[str]:
    """Those that a function binds where the grammar allows only a name, as in an import."""
    nodes = list(ast.walk(tree))
    places = {_place_of(it) for it in nodes if isinstance(it, ast.Name)}
    places -= {_place_of(it.target) for it in nodes if isinstance(it, ast.NamedExpr)}
    return {name for place, name in uses.items() if place not in places}


def _pass_to_callers(
    claims: dict[Function, set[str]], functions: list[Function], finder: overwrites.Finder
) -> None:
    """A caller may add to a value before its callee empties that."""
    is_growing = True
    while is_growing:
        is_growing = False
        for function in functions:
            callees = (it for call in finder.of(function).calls for it in finder.callees(call))
            names = set[str]().union(*(claims.get(it, ()) for it in callees))
            if not names <= claims.setdefault(function, set()):
                claims[function] |= names
                is_growing = True


class _Rewriter(ast.NodeTransformer):
    def __init__(
        self, names: frozenset[str], uses: dict[Place, str], claims: dict[Function, set[str]]
    ) -> None:
        self._names, self._uses, self._claims = names, uses, claims

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._names or not _is_global(node, self._uses):
            return node
        own: ast.expr = ast.Subscript(ast.Name(GLOBALS), ast.Constant(node.id), node.ctx)
        if isinstance(node.ctx, ast.Load):
            own = ast.IfExp(ast.Name(BUSY), own, node)
        return ast.copy_location(own, node)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # It can hold only a dotted name.

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        return node

    def visit_FunctionDef(self, node: Function) -> Function:
        self.generic_visit(node)
        if names := sorted(self._claims.get(node, set()) & self._names):
            method = ast.Attribute(ast.Name(GLOBALS), "claim")
            claim = ast.Call(method, [ast.Constant(name) for name in names])
            if isinstance(node, ast.Lambda):
                node.body = ast.BoolOp(ast.Or(), [claim, node.body])
            else:
                node.body.insert(int(ast.get_docstring(node) is not None), ast.Expr(claim))
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef


def _send_originals(code: CodeType, original: CodeType) -> None:
    """A function that leaves the engine by value must work without all this."""
    for inner, inner_original in zip(_inner_codes(code), _inner_codes(original), strict=True):
        send_as(inner, inner_original)
        _send_originals(inner, inner_original)
