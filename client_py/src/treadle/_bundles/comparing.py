"""Compares a loaded module with a text: its names, functions, defaults and constants."""

import ast
import contextlib
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from treadle._pickling.compiling import quietly
from treadle._pickling.finding import essence, is_rewritten

_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, tuple)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def has_definitions(module: Any, text: bytes) -> bool:
    """False only if running `text` cannot have made the module."""
    names = object.__getattribute__(module, "__dict__")
    if getattr(names["__spec__"], "_initializing", False) or "Lazy" in type(module).__name__:
        return True  # It has yet to run to its end.
    try:
        with quietly():
            tree = ast.parse(text)
            code = compile(tree, names["__spec__"].origin, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    return _Comparison(tree, code).fits(tree.body, names, is_module=True)


class _Comparison:
    def __init__(self, tree: ast.Module, code: CodeType) -> None:
        self._filename = code.co_filename
        self._codes = list(_codes_in(code))
        # What code may assign anew, or delete, says nothing.
        self._variable = {name for node in ast.walk(tree) for name in _reassigned_by(node)}

    def fits(self, body: list[ast.stmt], names: Mapping[str, Any], *, is_module: bool) -> bool:
        counts = Counter(name for node in body for name in bound_by(node))
        for node in body:
            name = defined_by(node)
            if name is None or counts[name] > 1 or name in self._variable:
                continue
            if not (self._fits(node, names[name]) if name in names else not is_module):
                return False
        return True

    def _fits(self, node: ast.stmt, value: Any) -> bool:
        if isinstance(node, ast.ClassDef):
            return not isinstance(value, type) or self.fits(node.body, vars(value), is_module=False)
        if isinstance(node, _Definition):
            return self._fits_function(node, value)
        return _fits_literal(getattr(node, "value", None), value)

    def _fits_function(self, node: _Definition, value: Any) -> bool:
        function: Any = value.fget if isinstance(value, property) else value
        with contextlib.suppress(Exception):  # A decorator may have given any object.
            function = inspect.unwrap(function)
        if type(function) is not FunctionType or is_rewritten(code := function.__code__):
            return True
        if (code.co_filename, code.co_name) != (self._filename, node.name):
            return True
        keywords = function.__kwdefaults__ or {}
        arguments = node.args
        return (
            essence(code) in (essence(it) for it in self._codes if it.co_name == node.name)
            and all(map(_fits_literal, arguments.defaults, function.__defaults__ or ()))
            and all(
                _fits_literal(default, keywords.get(argument.arg))
                for argument, default in zip(
                    arguments.kwonlyargs, arguments.kw_defaults, strict=True
                )
            )
        )


def _fits_literal(node: ast.expr | None, value: object) -> bool:
    if node is None or type(value) not in _CONSTANTS:
        return True
    try:
        literal = ast.literal_eval(node)
        hash(literal)  # A list in a tuple may have changed.
    except (ValueError, TypeError):
        return True
    return repr(literal) == repr(value)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def defined_by(node: ast.stmt) -> str | None:
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name), value=ast.expr()):
            return name
    return None


def bound_by(node: ast.AST) -> Iterator[str]:
    """In the scope that it is in."""
    if isinstance(node, _Definition | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from bound_by(child)


def _reassigned_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
        return [node.attr]
    return node.names if isinstance(node, ast.Global) else []
