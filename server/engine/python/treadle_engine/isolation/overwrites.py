"""Finds what a function overwrites, as it would a scratch array, by reading its source.

Workers that share such a value spoil each other's results. Those that only add to one do not. So
these are not overwrites: `cache[key] = value`, `log.append(line)`, `count += 1`, filling what an
`if` has found empty, and whatever is done under a lock.
"""

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Block = list[ast.stmt]
Kind = Literal["name", "value", "member", "view", "method"]
"""What is overwritten: the global itself; its value; an attribute of that; a slice of it, which
may be a copy; or its value by a method, which may be another class's."""

_REPLACING = re.compile(
    r"(cache_)?clear|fill|fit(_transform)?|resize|reverse|seed|seek|sort|truncate|update"
    r"|set_(params|seed|state)|setstate"
)
_PUSHING = frozenset({"append", "appendleft", "add", "heappush"})
_POPPING = frozenset({"pop", "popleft", "remove", "discard", "heappop"})
# These change their first argument.
_FUNCTIONS = frozenset(
    {"copyto", "fill_diagonal", "heapify", "putmask", "readinto", "setattr", "shuffle"}
)
# A loop over one of these visits the same places for each item.
_COUNTING = frozenset({"enumerate", "items", "range"})
_UFUNCS = frozenset({"add", "subtract", "multiply", "divide", "dot", "matmul", "power"})
_VIEWS = frozenset({"ravel", "reshape", "transpose", "view"})
_LOCK = re.compile(r"(?<![bc])lock|mutex|semaphore|(\b|_)(cond(ition)?|sem|guard)\b", re.IGNORECASE)


class Write(NamedTuple):
    root: str
    """A global or a parameter."""
    kind: Kind
    branch: Block | None
    """None unless it happens only under a condition."""
    attribute: str = ""
    """The one of `root` through which it reaches the value."""

    @property
    def path(self) -> str:
        return f"{self.root}.{self.attribute}"


@dataclasses.dataclass
class Summary:
    writes: list[Write] = dataclasses.field(default_factory=list)
    called_under_lock: set[str] = dataclasses.field(default_factory=set)
    returned: set[str] = dataclasses.field(default_factory=set)
    variables: set[str] = dataclasses.field(default_factory=set)


class Finder:
    """Reads a module's functions as they are asked for."""

    def __init__(self, functions: list[Function], locks: set[str]) -> None:
        self.locks = locks
        self._summaries: dict[Function, Summary] = {}
        self._named: dict[str, list[Function]] = {}
        for function in functions:
            self._named.setdefault(getattr(function, "name", "<lambda>"), []).append(function)

    def of(self, function: Function) -> Summary:
        """It includes what the functions that it calls do."""
        if function not in self._summaries:
            self._summaries[function] = summary = Summary()
            _Reader(self, summary).read(function)
        return self._summaries[function]

    def callees(self, call: ast.Call) -> list[Function]:
        """A call is taken to reach any function of its name; or with a dot, any such method."""
        is_dotted = isinstance(call.func, ast.Attribute)
        named = self._named.get(name_called(call), ())
        return [it for it in named if is_dotted == (parameters(it)[:1] in (["self"], ["cls"]))]


def name_called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def is_cached(function: Function) -> bool:
    decorators = (getattr(it, "func", it) for it in getattr(function, "decorator_list", ()))
    return any(_path_of(it).rpartition(".")[2] in ("cache", "lru_cache") for it in decorators)


def parameters(function: Function) -> list[str]:
    given = function.args
    return [each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs)]


def _path_of(node: ast.AST | None) -> str:
    """Such as "cache" and "self.cache"."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def _paths_in(node: ast.AST) -> set[str]:
    return set(map(_path_of, ast.walk(node))) - {""}


def tested_as_empty(test: ast.expr) -> ast.expr | None:
    """The value of which the test says that it is yet to be made or filled."""
    match test:
        case (
            ast.Compare(value, [ast.Is() | ast.Eq()], [ast.Constant(None)])
            | ast.Compare(ast.Call(ast.Name("len"), [value]), [ast.Eq()], [ast.Constant(0)])
            | ast.UnaryOp(ast.Not(), ast.Name() | ast.Attribute() as value)
        ):
            return value
    return None


def _is_missing(test: ast.expr) -> bool | None:
    """Whether the test holds for a value that is yet to be made, or a cache that is full. None if
    it is not about that."""
    if tested_as_empty(test) is not None:
        return True
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            inner = _is_missing(operand)
            return None if inner is None else not inner
        case ast.BoolOp(_, values):
            return None if None in (answers := [*map(_is_missing, values)]) else answers[0]
        case ast.Call(ast.Name("hasattr")):
            return False
        case ast.Compare(_, [ast.Is() | ast.NotIn()]):
            return True
        case ast.Compare(ast.Call(ast.Name("len")), [ast.Gt() | ast.GtE()]):
            return True
        case ast.Compare(_, [ast.IsNot() | ast.In()]) | ast.Name() | ast.Attribute():
            return False
    return None


class _Reader:
    """Reads one function in order, without the functions inside it."""

    def __init__(self, finder: Finder, summary: Summary) -> None:
        self._finder, self._summary = finder, summary
        self._globals: set[str] = set()
        self._counters: set[str] = set()  # Those of loops over places.
        self._pushed: set[str] = set()
        self._aliases: dict[str, dict[str, Kind]] = {}  # Of each variable that has been assigned.
        self._branch: Block | None = None
        self._acquires = False

    def read(self, function: Function) -> None:
        self._summary.variables.update(parameters(function))
        if isinstance(function, ast.Lambda):
            self._read_expression(function.body)
        else:
            self._read_block(function.body)
        # The logging module calls `emit` under the handler's lock.
        if self._acquires or getattr(function, "name", "") == "emit":
            self._summary.writes.clear()
            self._note_locked(function)

    def _note_locked(self, node: ast.AST) -> None:
        calls = (it for it in ast.walk(node) if isinstance(it, ast.Call))
        self._summary.called_under_lock.update(map(name_called, calls))

    def _read_block(self, block: Block) -> None:
        for at, statement in enumerate(block):
            if not isinstance(statement, ast.If):
                self._read_statement(statement)
                continue
            self._read_expression(statement.test)
            is_missing = _is_missing(statement.test)
            self._read_branch(statement.body, statement.test, fills=is_missing is True)
            self._read_branch(statement.orelse, statement.test, fills=is_missing is False)
            if is_missing is False and isinstance(statement.body[-1], ast.Return):
                first = len(self._summary.writes)
                self._read_block(block[at + 1 :])
                self._judge(first, statement.test, fills=True)
                return

    def _read_branch(self, block: Block, test: ast.expr | None, *, fills: bool) -> None:
        outer, aliases, first = self._branch, self._aliases.copy(), len(self._summary.writes)
        self._branch = block
        self._read_block(block)
        self._branch = outer
        for name, roots in aliases.items():  # The branch may not be taken.
            self._aliases[name] = roots | self._aliases[name]
        if test is not None:
            self._judge(first, test, fills=fills)

    def _judge(self, first: int, test: ast.expr, *, fills: bool) -> None:
        """The writes from `first` on depend on `test`. It may be about what they write."""
        if writes := self._summary.writes[first:]:
            # A test of `config.is_frozen` says nothing of `config.rate`.
            owners = {_path_of(it.value) for it in ast.walk(test) if isinstance(it, ast.Attribute)}
            paths = _paths_in(test) - owners
            tested = {root for path in paths for root in self._aliases.get(path, [path])}
            if any({it.root, it.path} & tested for it in writes):
                # Or else the test itself must not see another worker's value.
                kept = [] if fills else [it._replace(branch=self._branch) for it in writes]
                self._summary.writes[first:] = kept

    def _read_statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                self._bind(ast.Name(name, ast.Store()), None)
                return
            case ast.With(items) | ast.AsyncWith(items) if any(map(self._is_lock, items)):
                self._note_locked(statement)
                return
            case ast.Global(names):
                self._globals.update(names)
            case ast.Return(ast.expr() as value):
                self._summary.returned.update(self._roots(value))
            case ast.AugAssign(target, operator, value):
                self._read_expression(value)
                is_slice = isinstance(getattr(target, "slice", None), ast.Slice)
                if is_slice or not isinstance(operator, ast.Add):
                    self._read_target(target, is_in_place=True)
                return
            case ast.Assign(targets, value):
                self._read_expression(value)
                # `model = model or load()` fills it.
                first = value.values[0] if isinstance(value, ast.BoolOp) else None
                for each in targets:
                    if _path_of(each) != _path_of(first) or _path_of(each) not in self._globals:
                        self._bind(each, value)
                return
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._read_expression(value)
                self._bind(target, value)
                return
            case ast.For(target, value, body, orelse):
                self._read_expression(value)
                self._bind(target, value)
                is_counting = isinstance(value, ast.Call) and name_called(value) in _COUNTING
                if is_counting or isinstance(value, ast.Tuple | ast.List):
                    self._counters |= _paths_in(getattr(target, "elts", [target])[0])
                self._read_block([*body, *orelse])
                return
        self._read_parts(statement)

    def _read_parts(self, node: ast.AST) -> None:
        for child in ast.iter_child_nodes(node):
            match child:
                case ast.ExceptHandler(body=body) | ast.match_case(body=body):
                    self._read_branch(body, None, fills=False)
                case ast.expr():
                    self._read_expression(child)
                case ast.withitem():
                    self._read_parts(child)
        for name in ("body", "orelse", "finalbody"):
            self._read_block(getattr(node, name, []))

    def _is_lock(self, item: ast.withitem) -> bool:
        path = _path_of(item.context_expr) or _path_of(getattr(item.context_expr, "value", None))
        return path in self._finder.locks or bool(_LOCK.search(path))

    def _read_expression(self, expression: ast.expr) -> None:
        for node in ast.walk(expression):
            if isinstance(node, ast.Call):
                self._read_call(node)
            elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
                self._bind(node, None)

    def _bind(self, target: ast.AST, value: ast.expr | None) -> None:
        match target:
            case ast.Tuple(targets) | ast.List(targets):
                values = value.elts if isinstance(value, ast.Tuple) else []
                for at, each in enumerate(targets):
                    self._bind(each, values[at] if len(values) == len(targets) else None)
            case ast.Name(name) if name not in self._globals:
                self._aliases[name] = self._roots(value) if value else {}
                self._summary.variables.add(name)
            case ast.expr():
                self._read_target(target, is_in_place=False)

    def _read_target(self, target: ast.expr, *, is_in_place: bool) -> None:
        match target:
            case ast.Name(name) if name in self._globals:
                self._summary.writes.append(Write(name, "name", self._branch))
            case ast.Name() if is_in_place:
                self._note(target, "view")  # Only an array changes in place.
            case ast.Subscript(value, index) if self._is_place(index):
                self._note(value, "value")
            case ast.Attribute():
                self._note(target, "member")

    def _read_call(self, call: ast.Call) -> None:
        name, arguments = name_called(call), call.args
        receiver: ast.expr | None = getattr(call.func, "value", None)
        self._acquires |= name == "acquire"
        if (
            receiver
            and _path_of(receiver) != "self"
            and _path_of(next(iter(arguments), None)) == "self"
        ):
            receiver, *arguments = arguments  # As in `Base.clear(self)`.
        for callee in self._finder.callees(call):
            given = zip(parameters(callee), filter(None, [receiver, *arguments]), strict=False)
            self._follow(callee, {**dict(given), **{it.arg: it.value for it in call.keywords}})
        outputs = [it.value for it in call.keywords if it.arg == "out"]
        for output in (*outputs, *(arguments[2:3] if name in _UFUNCS else ())):
            self._note(output, "value")
        if name in _FUNCTIONS or name.startswith("heap"):
            receiver = next(iter(call.args), None)
        if receiver is None:
            return
        if name in _PUSHING:
            self._pushed.add(_path_of(receiver))
        # Taking first and putting back later is how a pool is used.
        is_stack = name in _POPPING and _path_of(receiver) in self._pushed
        is_reset = name == "reset" and not arguments  # With a token, it is a context variable's.
        if is_stack or is_reset or name in _FUNCTIONS or _REPLACING.fullmatch(name):
            self._note(receiver, "member" if name == "setattr" else "value")

    def _follow(self, callee: Function, arguments: dict[str | None, ast.expr]) -> None:
        summary = self._finder.of(callee)
        for write in summary.writes.copy():
            if write.root in arguments:
                kind = "method" if write.root in ("self", "cls") else write.kind
                self._note(arguments[write.root], kind)
            elif write.root not in summary.variables and write.branch is None:
                # It may add to the value before the callee empties that.
                self._add(write._replace(branch=self._branch))

    def _note(self, value: ast.expr, kind: Kind) -> None:
        attribute, part = "", value
        while isinstance(part, ast.Attribute | ast.Subscript):
            attribute, part = getattr(part, "attr", ""), part.value
        for root, reached in self._roots(value).items():
            own = kind if reached == "value" or kind in ("view", "method") else reached
            self._add(Write(root, own, self._branch, attribute))

    def _add(self, write: Write) -> None:
        if write not in self._summary.writes:
            self._summary.writes.append(write)

    def _roots(self, value: ast.expr) -> dict[str, Kind]:
        """The globals and parameters whose values it is, or is a part of."""
        match value:
            case ast.Name(name):
                return self._aliases.get(name, {name: "value"})
            case ast.Attribute(owner):
                return dict.fromkeys(self._roots(owner), "member")
            case ast.Subscript(owner, ast.Slice() as index) if self._is_place(index):
                return dict.fromkeys(self._roots(owner), "view")
            case ast.Subscript(owner, index) if self._is_place(index):
                return self._roots(owner)
            case ast.BoolOp(_, values):
                return {root: kind for it in values for root, kind in self._roots(it).items()}
            case ast.Call(ast.Attribute(owner, method)) if method in _VIEWS:
                return dict.fromkeys(self._roots(owner), "view")
            case ast.Call(ast.Attribute(owner, "values"), []):
                return self._roots(owner)
            case ast.Call(ast.Name("type"), [ast.Name("self")]):
                return {"cls": "value"}
            case ast.Call(ast.Name(name)) if any(map(is_cached, self._finder.callees(value))):
                return {name: "value"}  # The function stands for the values that it keeps.
            case ast.Call(ast.Name()):
                found = map(self._finder.of, self._finder.callees(value))
                return {name: "value" for it in found for name in it.returned - it.variables}
        return {}

    def _is_place(self, index: ast.expr) -> bool:
        """Whether other items use the same one."""
        if isinstance(index, ast.Tuple):
            return all(map(self._is_place, index.elts))
        start = index.lower if isinstance(index, ast.Slice) else index
        names = () if start is None else _paths_in(start) - self._counters
        return all(name.isupper() and name not in self._summary.variables for name in names)


def statements_in(block: Block) -> Iterator[ast.stmt]:
    """With those in its branches and loops, but not in its functions and classes."""
    for statement in block:
        yield statement
        if not isinstance(statement, Function | ast.ClassDef):
            inner = [
                statement,
                *getattr(statement, "handlers", ()),
                *getattr(statement, "cases", ()),
            ]
            for name in ("body", "orelse", "finalbody"):
                for each in inner:
                    yield from statements_in(getattr(each, name, []))
