"""Compiles a user's module so that code takes the module lock before it overwrites a global.

    def total(i):           def total(i):
                                __treadle_claim__((("BUFFER", "value"),))
        BUFFER[:] = i           BUFFER[:] = i

Source does not show all that code does, so this is a guess. A needless claim makes workers wait,
but leaves every value shared as it was.
"""

import ast
import contextlib
import re
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, cast

from treadle._pickling.code import send_as

from .lazy_fills import guard_fills
from .overwrites import (
    Block,
    Finder,
    Function,
    Kind,
    Write,
    is_cached,
    name_called,
    parameters,
    statements_in,
)

CLAIM = "__treadle_claim__"

Site = tuple[tuple[str, Kind], ...]
"""What the code at one place is about to overwrite."""

_WORD = re.compile(rb"[\w\x80-\xff]+")
_WORD_NOT_CALLED = re.compile(rb"(?<![\w\x80-\xff])[\w\x80-\xff]+(?![(\w\x80-\xff])")
_GLOBAL_STATEMENT = re.compile(rb"^[ \t]+global ([^#;\n]*)", re.MULTILINE)
_FIXED = frozenset({"getLogger", "compile", "TypeVar", "frozenset", "field", "property"})
_RECEIVERS = frozenset({"self", "cls"})
_LOCKS = frozenset({"Lock", "RLock", "Condition", "Semaphore", "BoundedSemaphore"})


def compile_module(
    source: bytes, path: str, is_own: Callable[[str], bool], *, guards_fills: bool
) -> CodeType:
    """`is_own` tells whether a top-level package is the user's."""
    original = compile(source, path, "exec", dont_inherit=True)
    with contextlib.suppress(RecursionError):  # Generated code may nest very deeply.
        tree = ast.parse(source, path)
        if _Module(tree, source, is_own).add_claims(guards_fills):
            code = compile(tree, path, "exec", dont_inherit=True)
            _send_originals(code, original)
            return code
    return original


class _Module:
    def __init__(self, tree: ast.Module, source: bytes, is_own: Callable[[str], bool]) -> None:
        self._source = source
        declared = b" ".join(_GLOBAL_STATEMENT.findall(source))
        self._data = {name.decode(errors="replace") for name in _WORD.findall(declared)}
        self._definitions: set[str] = set()  # Its classes, and what it takes from the user's code.
        self._class_data: set[str] = set()
        self._locks: set[str] = set()
        self._outer: dict[Function, list[Function]] = {}  # Each function, and those around it.
        self._factories: set[str] = set()  # What its import calls, to make a global.
        self._read_globals(tree.body, is_own)
        self._find_functions(tree.body, [])
        self._finder = Finder(list(self._outer), self._locks)

    def add_claims(self, guards_fills: bool) -> bool:
        """Returns whether there are any."""
        summaries = {it: self._finder.of(it) for it in self._suspects()}
        locked = set[str]().union(*(it.called_under_lock for it in summaries.values()))
        places: dict[int, tuple[Function, Block | None, set[tuple[str, Kind]]]] = {}
        for function, summary in summaries.items():
            for write in () if getattr(function, "name", "") in locked else summary.writes:
                if found := self._shared_target(write, function):
                    key = id(write.branch or function)
                    places.setdefault(key, (function, write.branch, set()))[2].add(found)
        for function, branch, site in places.values():
            _insert_claim(function, branch, tuple(sorted(site)))
        has_fills = [
            guard_fills(it.body, self._data - self._variables_of(it))
            for it in summaries
            if guards_fills and isinstance(it, ast.FunctionDef)
        ]
        return bool(places) or any(has_fills)

    def _variables_of(self, function: Function) -> set[str]:
        scopes = [function, *self._outer[function]]
        return set[str]().union(*(self._finder.of(it).variables for it in scopes))

    def _shared_target(self, write: Write, function: Function) -> tuple[str, Kind] | None:
        """None if the write is to something of the function's own, or of its caller's."""
        root, attribute = write.root, write.attribute
        if root in _RECEIVERS:
            is_shared = self._is_class_data(attribute) or (root == "cls" and write.kind == "member")
            return (attribute or root, "name") if is_shared else None
        if write.kind == "name" or root in _mutable_defaults(function):
            return root, "name"
        if root in self._closed_over(function):
            return root, "name"
        is_known = root in self._data or root in self._definitions
        is_global = is_known and root not in self._variables_of(function)
        return (root, write.kind) if is_global else None

    def _closed_over(self, function: Function) -> set[str]:
        """The variables around it, if the import has made it. All workers then share those."""
        outer = self._outer[function]
        if len(outer) != 1 or getattr(outer[0], "name", "") not in self._factories:
            return set()
        around = self._finder.of(outer[0]).variables - set(parameters(outer[0]))
        return around - self._finder.of(function).variables

    def _is_class_data(self, name: str) -> bool:
        assignment = rb"self\.%b\b[^=\n[.]*=" % name.encode()
        return name in self._class_data and not re.search(assignment, self._source)

    def _read_globals(self, block: Block, is_own: Callable[[str], bool]) -> None:
        for statement in statements_in(block):
            self._data |= _assigned_data(statement)
            if isinstance(made := getattr(statement, "value", None), ast.Call):
                self._factories.add(name_called(made))
            match statement:
                case ast.FunctionDef(name) if is_cached(statement):
                    self._data.add(name)
                case ast.Assign(value=value) | ast.AnnAssign(value=value) if _has_lock(value):
                    self._locks |= _assigned_data(statement)
                case ast.ClassDef(name, body=body):
                    self._definitions.add(name)
                    self._class_data.update(*map(_assigned_data, filter(_makes_value, body)))
                case ast.ImportFrom(module, names, level) if level or is_own(_top(module or "")):
                    self._definitions.update(it.asname or it.name for it in names)
                case ast.Import(names):
                    own = (it for it in names if is_own(_top(it.name)))
                    self._definitions.update(it.asname or _top(it.name) for it in own)

    def _find_functions(self, block: Block, outer: list[Function]) -> None:
        for statement in statements_in(block):
            match statement:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    self._outer[statement] = outer
                    self._find_functions(statement.body, [*outer, statement])
                case ast.ClassDef():
                    self._find_functions(statement.body, outer)
                case ast.Assign(_, ast.Lambda() as function):
                    self._outer[function] = outer

    def _suspects(self) -> list[Function]:
        """Reading a function costs more than compiling it, so most are passed over."""
        lines = self._source.splitlines()
        texts = {it: b"\n".join(lines[it.lineno - 1 : it.end_lineno]) for it in self._outer}
        words = {it: set(_WORD.findall(text)) for it, text in texts.items()}
        data = {name.encode() for name in (*self._data, *self._class_data, "global", "cls", "type")}
        definitions = {name.encode() for name in self._definitions}
        found = [
            function
            for function, text in texts.items()
            if not data.isdisjoint(words[function])
            or not definitions.isdisjoint(_WORD_NOT_CALLED.findall(text))
            or _mutable_defaults(function)
            or self._closed_over(function)
        ]
        for function in found:  # It grows by the callers of those that matter.
            summary = self._finder.of(function)
            written = (it.root for it in summary.writes if it.root not in summary.variables)
            if any(written) or not summary.returned.isdisjoint(self._data):
                name = getattr(function, "name", "").encode()
                found += [it for it in texts if name in words[it] and it not in found]
        return found


def _top(module: str) -> str:
    return module.partition(".")[0]


def _assigned_data(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.Assign(targets, value) if not _is_fixed(value):
            return {it.id for each in targets for it in ast.walk(each) if type(it) is ast.Name}
        case ast.AnnAssign(ast.Name(name), _, value) if value and not _is_fixed(value):
            return {name}
    return set()


def _makes_value(statement: ast.stmt) -> bool:
    return not isinstance(getattr(statement, "value", None), ast.Constant)


def _has_lock(value: ast.expr | None) -> bool:
    calls = (it for it in getattr(value, "elts", [value]) if isinstance(it, ast.Call))
    return not _LOCKS.isdisjoint(map(name_called, calls))


def _is_fixed(value: ast.expr) -> bool:
    if isinstance(value, ast.Constant):
        return value.value is not None  # A function may put something in its place.
    return isinstance(value, ast.Call) and name_called(value) in _FIXED


def _mutable_defaults(function: Function) -> set[str]:
    positional = parameters(function)[: len(function.args.posonlyargs) + len(function.args.args)]
    pairs = zip(reversed(positional), reversed(function.args.defaults), strict=False)
    kinds = (ast.List, ast.Dict, ast.Call, ast.BinOp)
    return {name for name, default in pairs if isinstance(default, kinds)}


def _insert_claim(function: Function, branch: Block | None, site: Site) -> None:
    call = ast.Call(ast.Name(CLAIM, ast.Load()), [ast.Constant(cast("Any", site))], [])
    if isinstance(function, ast.Lambda):
        first = function.body
        function.body = ast.copy_location(ast.BoolOp(ast.Or(), [call, first]), first)
        ast.fix_missing_locations(ast.copy_location(call, first))
        return
    block = branch or function.body
    at = int(branch is None and ast.get_docstring(function) is not None)
    block.insert(at, ast.fix_missing_locations(ast.copy_location(ast.Expr(call), block[at])))


def _inner_codes(code: CodeType) -> Iterator[CodeType]:
    return (it for it in code.co_consts if isinstance(it, CodeType))


def _send_originals(code: CodeType, original: CodeType) -> None:
    """A function that leaves the engine by value must work without the claims."""
    for inner, inner_original in zip(_inner_codes(code), _inner_codes(original), strict=True):
        send_as(inner, inner_original)
        _send_originals(inner, inner_original)
