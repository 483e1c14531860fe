"""Compiles one function by itself, as it would compile where it was written. Nothing is run."""

import ast
import contextlib
import functools
import warnings
from collections.abc import Iterator
from types import CodeType

from .source import Source

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The user has seen the compiler's warnings already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def parse(source: Source) -> Function:
    """With the lines and columns that it has in its file."""
    text = source.text
    if source.is_lambda:
        data = text.encode()
        data = data[: data.rfind(b"\n") + 1 + source.end_column]
        text = f"(\n{' ' * source.first_column}{data[source.first_column :].decode()}\n)"
    else:
        text = f"{'if 1:' if source.first_column else ''}\n{text}\n"
    # The padding puts a syntax error on its right line too.
    tree = ast.parse("\n" * max(source.first_line - 2, 0) + text, source.filename)
    if source.first_line == 1:
        ast.increment_lineno(tree, -1)
    return next(node for node in ast.walk(tree) if isinstance(node, Function))


def compile_source(source: Source) -> CodeType:
    with quietly():
        function = parse(source)
        _strip(function)
        code = _compile_in_scope(function, source)
        unused = sorted(set(source.free_names) - set(code.co_freevars))
        if not unused or isinstance(function, ast.Lambda):
            return code
        # Versions differ on whether an annotation captures a name, and cells go by position.
        function.body.append(ast.copy_location(ast.Nonlocal(unused), function.body[-1]))
        return _compile_in_scope(function, source)


compile_cached = functools.lru_cache(maxsize=1024)(compile_source)


def _strip(function: Function) -> None:
    """Leaves out what is evaluated around the function, and so travels as its attributes."""
    arguments = function.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for node in ast.iter_child_nodes(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    if not isinstance(function, ast.Lambda):
        function.returns = None
        if hasattr(function, "type_params"):
            function.type_params = []


def _compile_in_scope(function: Function, source: Source) -> CodeType:
    """Puts it in a function that binds its free names, and if need be in a class inside that."""
    bound = source.class_name or getattr(function, "name", "")
    lines = [f"import {name}" for name in source.imported_names]
    lines.append(f"def scope({', '.join(source.free_names)}):")
    if bound and bound not in source.free_names:
        lines.append(f" global {bound}")
    lines.append(f" class {source.class_name}: pass" if source.class_name else " pass")
    module = ast.parse("\n".join(lines))

    holder = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    is_lambda = isinstance(function, ast.Lambda)
    holder[-1].body[-1] = (
        ast.copy_location(ast.Expr(function), function) if is_lambda else function  # type: ignore[arg-type,assignment]
    )
    code: CodeType = compile(
        module, source.filename, "exec", source.future_flags, dont_inherit=True
    )
    for _ in range(len(holder) + 1):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code
