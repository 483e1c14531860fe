"""A script that a pool's processes import for themselves, as under `spawn`.

Its functions and classes then travel by name, and its globals are those that the import makes. But
`spawn` would leave out what the script does after its imports, and tasks would silently see other
values than a plain loop. So the globals that it has changed since travel with the tasks.
"""

import dis
import functools
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ast

    from .script_changes import Changes

_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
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
        path, frames = names.get("__file__"), list(_frames_of(names))
        line = frames[-1].f_lineno if frames and frames[-1].f_code.co_name == "<module>" else None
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
        running = [it.f_code.co_name for it in frames]
        return cls(names, text, guarded, [it for it in body if it not in guards], running)

    def __init__(
        self,
        names: dict[str, Any],
        text: str,
        guarded: "list[ast.stmt]",
        rest: "list[ast.stmt]",
        running: list[str],
    ) -> None:
        """`running` names those of its functions that are under way."""
        self.names = names
        self.for_workers: tuple[str, str, str | None] = (
            text,
            names["__file__"],
            names.get("__package__"),
        )
        self._statements = guarded, rest
        self._running = running
        self._left_to_workers: frozenset[str] = frozenset()
        self._reached: dict[object, frozenset[str]] = {}

    def provides(self, value: object, qualified_name: str) -> bool:
        """Whether the import makes this very function or class, under that name."""
        first, *rest = qualified_name.split(".")
        found = functools.reduce(
            lambda it, name: getattr(it, name, None), rest, self.names.get(first)
        )
        return found is value and first in self._definers and first not in self._changeable

    def is_made_by_import(self, name: str) -> bool:
        return name in self._definers

    def is_changed(self, name: str) -> bool:
        """Whether code that has run since the import may well have done that."""
        return name in self._changed

    def note_initializer(self, initializer: object) -> None:
        """The globals that it changes travel no more, since that would undo its work."""
        name = getattr(getattr(initializer, "func", initializer), "__name__", "")
        self._left_to_workers = frozenset(self._changes.by_calling([name]))
        self._reached.clear()

    def changing_globals(self, user: str | CodeType) -> frozenset[str]:
        """Those that this code, or the global of this name, may come to use."""
        if (known := self._reached.get(user)) is None:
            fresh = {user} if isinstance(user, str) else _used_by(user)
            seen: set[str] = set()
            while fresh := fresh - seen:
                seen |= fresh
                # The others' values bring what they need themselves.
                made = fresh - (self._changed - self._left_to_workers)
                fresh = {
                    it
                    for name in made
                    for code in self._definers.get(name, ())
                    for it in _used_by(code)
                }
            known = self._reached[user] = (self._changeable & seen) - self._left_to_workers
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
    def _changes(self) -> "Changes":
        from .script_changes import Changes

        return Changes(*self._statements)

    @functools.cached_property
    def _changed(self) -> frozenset[str]:
        """By the guarded part, or by the functions that it calls."""
        import ast

        guarded = self._statements[0]
        names = {name for it in guarded for name in _assigned_by(_compile(it))}
        names |= self._changes.by_guarded_code() | self._changes.by_calling(self._running)
        # A star import under the guard names nothing.
        if any(isinstance(it, ast.ImportFrom) and it.names[0].name == "*" for it in guarded):
            names |= self.names.keys() - self._definers.keys()
        return frozenset(names)

    @functools.cached_property
    def _changeable(self) -> frozenset[str]:
        return self._changed | self._changes.by_any_function()


def _frames_of(names: dict[str, Any]) -> Iterator[FrameType]:
    """Those of that module's code on the main thread, the innermost first."""
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None:
        if frame.f_globals is names:
            yield frame
        frame = frame.f_back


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
