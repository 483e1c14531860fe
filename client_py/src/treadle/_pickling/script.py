"""A script that a pool's processes import for themselves, as under `spawn`.

Its functions and classes then travel by name, and its globals are those that the import makes. But
`spawn` would leave out what the script does after its imports, and tasks would silently see other
values than a plain loop. So the globals that it may have changed since travel with the tasks.
"""

import dis
import functools
import sys
import threading
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ast

_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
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
_READS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")


class ImportedScript:
    _is_unguarded = False
    """Whether it has made a pool outside its guard, which each import would make again."""

    @classmethod
    def find(cls) -> "ImportedScript | None":
        """`__main__`, if it is a file that is now within its `if __name__ == "__main__":`."""
        import ast

        from .finding import remember_script, script_text

        names = getattr(sys.modules.get("__main__"), "__dict__", {})
        path, line = names.get("__file__"), _line_reached(names)
        if cls._is_unguarded or line is None or not isinstance(path, str):
            return None
        remember_script()
        try:
            text = script_text(path)
            body = ast.parse(text).body
        except (SyntaxError, ValueError):
            return None
        guards = [it for it in body if isinstance(it, ast.If) and ast.unparse(it.test) in _GUARDS]
        if not any(it.lineno <= line <= (it.body[-1].end_lineno or 0) for it in guards):
            cls._is_unguarded = True
            return None
        guarded = [statement for it in guards for statement in it.body]
        return cls(names, text, guarded, [it for it in body if it not in guards])

    def __init__(
        self, names: dict[str, Any], text: str, guarded: "list[ast.stmt]", rest: "list[ast.stmt]"
    ) -> None:
        self.names = names
        self.for_workers: tuple[str, str, str | None] = (
            text,
            names["__file__"],
            names.get("__package__"),
        )
        self._statements = guarded, rest
        self._reached: dict[object, frozenset[str]] = {}

    def provides(self, value: object, qualified_name: str) -> bool:
        """Whether the import makes this very function or class, under that name."""
        first, *rest = qualified_name.split(".")
        found = functools.reduce(
            lambda it, name: getattr(it, name, None), rest, self.names.get(first)
        )
        return found is value and first in self._definers and first not in self._changing

    def is_made_by_import(self, name: str) -> bool:
        return name in self._definers

    def changing_globals(self, user: str | CodeType) -> frozenset[str]:
        """Those that this code, or the global of this name, may come to use."""
        if (known := self._reached.get(user)) is None:
            fresh = {user} if isinstance(user, str) else _used_by(user)
            seen: set[str] = set()
            while fresh := fresh - seen:
                seen |= fresh
                made = fresh - self._changing  # The others' values bring what they need themselves.
                fresh = {
                    it
                    for name in made
                    for code in self._definers.get(name, ())
                    for it in _used_by(code)
                }
            known = self._reached[user] = self._changing & seen
        return known

    @functools.cached_property
    def _definers(self) -> dict[str, list[CodeType]]:
        """The statements of the import that assign each global."""
        definers: dict[str, list[CodeType]] = {}
        for code in map(_compile, self._statements[1]):
            for name in _assigned_by(code):
                definers.setdefault(name, []).append(code)
        return definers

    @functools.cached_property
    def _changing(self) -> frozenset[str]:
        """The globals that the guarded part or a function assigns, or plainly changes in place."""
        import ast

        guarded, rest = self._statements
        names = {name for it in guarded for name in _assigned_by(_compile(it))}
        kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
        functions = [node for it in rest for node in ast.walk(it) if isinstance(node, kinds)]
        names.update(_changed_in([*guarded, *functions]))
        # A star import under the guard names nothing.
        if any(isinstance(it, ast.ImportFrom) and it.names[0].name == "*" for it in guarded):
            names |= self.names.keys() - self._definers.keys()
        return frozenset(names)


def _line_reached(names: dict[str, Any]) -> int | None:
    """By the top-level code of that module, if it is running."""
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    line = None
    while frame is not None:
        if frame.f_globals is names and frame.f_code.co_name == "<module>":
            line = frame.f_lineno
        frame = frame.f_back
    return line


def _compile(statement: "ast.stmt") -> CodeType:
    import ast

    from .compiling import quietly

    with quietly():
        return compile(ast.Module([statement], []), "<script>", "exec", dont_inherit=True)


def _assigned_by(code: CodeType) -> set[str]:
    return {
        it.argval
        for it in dis.get_instructions(code)
        if it.opname in ("STORE_NAME", "STORE_GLOBAL")
    }


def _used_by(code: CodeType) -> set[str]:
    inner = (_used_by(it) for it in code.co_consts if isinstance(it, CodeType))
    return {it.argval for it in dis.get_instructions(code) if it.opname in _READS}.union(*inner)


def _changed_in(roots: "Iterable[ast.AST]") -> Iterator[str]:
    import ast

    for node in (node for root in roots for node in ast.walk(root)):
        if isinstance(node, ast.Global):
            yield from node.names
        elif isinstance(node, ast.Attribute | ast.Subscript):
            if isinstance(node.ctx, ast.Load) and getattr(node, "attr", "") not in _MUTATORS:
                continue
            holder = node.value
            while isinstance(holder, ast.Attribute | ast.Subscript):
                holder = holder.value
            if isinstance(holder, ast.Name):
                yield holder.id
