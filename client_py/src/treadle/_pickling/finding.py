"""Finds a function's source. A text counts only if it compiles to the very code that is loaded,
which tells apart two lambdas on one line, and notices a file that has been edited meanwhile."""

import __future__

import ast
import contextlib
import functools
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from .compiling import Function, compile_source, parse, quietly
from .source import Source

_SCRIPTS: dict[str, str] = {}


class _Place(NamedTuple):
    function: Function
    class_name: str
    imports: tuple[frozenset[str], ...]
    """What the compiler may have seen imported: a notebook compiles each statement by itself."""


def remember_script() -> None:
    """Keeps the main script's text, since people edit a script while it runs."""
    filename = getattr(sys.modules.get("__main__"), "__file__", None)
    if isinstance(filename, str) and filename not in _SCRIPTS:
        _SCRIPTS[filename] = "".join(linecache.getlines(filename))


def script_text(filename: str) -> str:
    """As `remember_script` has kept it."""
    return _SCRIPTS.get(filename, "")


def find_source(code: CodeType, outer: Source | None) -> Source | None:
    """`outer` is the source of a function around it, if that is known."""
    if outer is not None:
        with quietly():
            places = _index([parse(outer)], outer.class_name, frozenset(outer.imported_names))
        return _pick(code, places, outer.text.split("\n"), outer.first_line)
    for text in _texts(code):
        if source := _pick(code, _index_text(text), text.split("\n"), 1):
            return source
    return None


def _texts(code: CodeType) -> Iterator[str]:
    filename = code.co_filename
    yield _SCRIPTS.get(filename, "")
    yield "".join(linecache.getlines(filename))  # Notebook cells are there too.
    linecache.checkcache(filename)
    yield "".join(linecache.getlines(filename))
    if typed_in := getattr(linecache, "_getlines_from_code", None):  # At the prompt, since 3.13.
        yield "".join(typed_in(code))
    if filename == "<string>" and len(sys.orig_argv) >= len(sys.argv):
        yield sys.orig_argv[-len(sys.argv)]  # python -c
    if filename.startswith("<"):
        yield from _texts_of_magics()


def _texts_of_magics() -> Iterator[str]:
    """What IPython's magics, such as %time, have been given to compile; the latest first."""
    ipython = sys.modules.get("IPython")
    if (shell := ipython and ipython.get_ipython()) is None:
        return
    for cell in reversed(shell.history_manager.input_hist_parsed):
        texts = []
        with contextlib.suppress(SyntaxError, ValueError), quietly():
            nodes = ast.walk(ast.parse(cell if "_magic(" in cell else ""))
            texts = [shell.transform_cell(text) for text in map(_given_to_magic, nodes) if text]
        yield from texts


def _given_to_magic(node: ast.AST) -> str:
    match node:
        case ast.Call(
            ast.Attribute(attr="run_line_magic" | "run_cell_magic"), [*_, ast.Constant(str(text))]
        ):
            return text
    return ""


@functools.lru_cache(maxsize=8)
def _index_text(text: str) -> dict[int, list[_Place]]:
    try:
        with quietly():
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    return _index(list(module.body), "", _imported_by(module))


def _index(
    roots: list[ast.AST], class_name: str, imported: frozenset[str]
) -> dict[int, list[_Place]]:
    """By the lines on which their code may say that it starts."""
    places: defaultdict[int, list[_Place]] = defaultdict(list)
    for root in roots:
        imports = (imported, _imported_by(root))
        pending = [(root, class_name)]
        while pending:
            node, around = pending.pop()
            if isinstance(node, Function):
                decorators = getattr(node, "decorator_list", ())
                for line in {node.lineno, *(each.lineno for each in decorators[:1])}:
                    places[line].append(_Place(node, around, imports))
            around = node.name if isinstance(node, ast.ClassDef) else around
            pending += ((child, around) for child in ast.iter_child_nodes(node))
    return places


def _imported_by(node: ast.AST) -> frozenset[str]:
    if isinstance(node, ast.alias):
        return frozenset([node.asname or node.name.partition(".")[0]]) - {"*"}
    if isinstance(node, Function | ast.ClassDef | ast.expr):
        return frozenset()
    return frozenset().union(*map(_imported_by, ast.iter_child_nodes(node)))


def _pick(
    code: CodeType, places: dict[int, list[_Place]], lines: list[str], first_line: int
) -> Source | None:
    wanted = essence(code)
    for function, class_name, imports in places.get(code.co_firstlineno, ()):
        if getattr(function, "name", "<lambda>") != code.co_name:
            continue
        end_line = function.end_lineno or function.lineno
        text = "\n".join(lines[function.lineno - first_line : end_line + 1 - first_line])
        for imported in imports:
            source = Source(
                filename=code.co_filename,
                first_line=function.lineno,
                text=text,
                first_column=function.col_offset,
                end_column=function.end_col_offset or 0,
                is_lambda=isinstance(function, ast.Lambda),
                free_names=code.co_freevars,
                class_name=class_name,
                future_flags=code.co_flags & __future__.annotations.compiler_flag,
                imported_names=tuple(sorted(name for name in imported if name in text)),
            )
            try:
                if is_rewritten(code) or essence(compile_source(source)) == wanted:
                    return source
            except (SyntaxError, ValueError):
                break
    return None


def is_rewritten(code: CodeType) -> bool:
    """As by pytest, which gives the names that it adds to an assert a form that no source has."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return any(name.startswith("@") for name in code.co_names) or any(map(is_rewritten, inner))


def essence(value: object) -> object:
    """Equal for code that does the same, wherever it was compiled."""
    if isinstance(value, CodeType):
        arguments = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount)
        names = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
        return value.co_code, arguments, names, [*map(essence, value.co_consts)]
    if isinstance(value, str) and ".<locals>." in value:  # An inner function's qualified name.
        return value.rpartition(".")[2]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
