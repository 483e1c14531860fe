"""A module is imported once, but what it sets in a context variable holds in every job's context.

That covers NumPy's and `decimal`'s settings too, which are kept in such variables. But a job brings
its caller's settings, so those that a module has already set there are undone here.
"""

import builtins
import contextlib
import decimal
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar, copy_context
from types import CodeType
from typing import Any, TypeVar, cast

from treadle import _worker_state
from treadle._pickling.prepared import change_environment, describe_decimal

Function = TypeVar("Function", bound=Callable[..., Any])

_UNSET = object()
_CAUGHT_UP = object()
_bootstrap: Any = vars(importlib)["_bootstrap"]
_import = builtins.__import__
# Threads that a module starts inherit this list, which is emptied when the import ends.
_IMPORTING: ContextVar[list[str]] = ContextVar("treadle.importing")
_assignments: list[tuple[ContextVar[Any], object]] = []
_NUMPY_SETTINGS = ("numpy.ufunc.extobj", "format_options")
_UNDOING: ContextVar[bool] = ContextVar("treadle.undoing")
_callers_modules: set[str] = set()
_has_callers_process = False


def note_callers(modules: Iterable[str], *, with_process: bool) -> None:
    """The caller has imported these. `with_process`: jobs have its folder and environment."""
    global _has_callers_process
    _callers_modules.update(modules)
    _has_callers_process = with_process


def is_importing() -> bool:
    return bool(_IMPORTING.get(None))


def run_code(code: CodeType, namespace: dict[str, Any]) -> None:
    """For a loader that runs a module's code itself."""
    _bootstrap._call_with_frames_removed(exec, code, namespace)


def install(defer_interrupts: Callable[[int], None]) -> None:
    def uninterrupted(function: Any) -> Any:
        """An interrupt could leave a module locked, and other jobs would wait for it for ever."""

        @_as_part_of_importlib
        def run(*arguments: object) -> Any:
            try:
                defer_interrupts(+1)
                return function(*arguments)
            finally:
                defer_interrupts(-1)

        return run

    find_and_load = uninterrupted(_bootstrap._find_and_load)
    await_module = uninterrupted(_bootstrap._lock_unlock_module)
    call = _bootstrap._call_with_frames_removed

    @_as_part_of_importlib
    def load(name: str, *arguments: object) -> Any:
        token = _IMPORTING.set(marker := [name])
        try:
            # Python locks a module and then its package, so it deadlocks with a thread that has
            # locked the package and comes to that module.
            if (package := name.rpartition(".")[0]) and name not in sys.modules:
                call(_import, package, fromlist=["__name__"])
            module = find_and_load(name, *arguments)
        finally:
            marker.clear()
            _IMPORTING.reset(token)
        _catch_up()
        return module

    @_as_part_of_importlib
    def run_watched(function: Any, /, *arguments: Any, **options: Any) -> Any:
        """It runs a module's code. Other threads may use the module once this has returned."""
        if not is_importing():
            return call(function, *arguments, **options)
        before = {variable: _identity(value) for variable, value in copy_context().items()}
        is_callers = function is exec and arguments[1].get("__name__") in _callers_modules
        with _undoing() if is_callers else contextlib.nullcontext():
            value = call(function, *arguments, **options)
            _record_changes(before)
        return value

    def wait(name: str) -> None:
        await_module(name)
        _catch_up()

    _bootstrap._find_and_load, _bootstrap._lock_unlock_module = load, wait
    _bootstrap._call_with_frames_removed = run_watched
    _worker_state.on_new = _catch_up


@contextlib.contextmanager
def _undoing() -> Iterator[None]:
    """Puts back the settings; and the folder and the environment, if those are the caller's."""
    if _UNDOING.get(False):  # The module that imports this one may count on them.
        yield
        return
    context, numbers = copy_context(), decimal.getcontext().copy()
    environment, folder = dict(os.environ), os.open(".", os.O_PATH)
    token = _UNDOING.set(True)
    try:
        yield
    finally:
        _UNDOING.reset(token)
        decimal.setcontext(numbers)
        for variable in copy_context():
            if variable.name in _NUMPY_SETTINGS and variable.get() is not context.run(variable.get):
                variable.set(context.run(variable.get))
        if _has_callers_process:
            os.chdir(folder)
            changed = {name for name, _ in environment.items() ^ dict(os.environ).items()}
            change_environment({name: environment.get(name) for name in changed})
        os.close(folder)


def _as_part_of_importlib(function: Function) -> Function:
    """Tracebacks and warnings then pass over its frame."""
    name = _bootstrap._gcd_import.__code__.co_filename
    function.__code__ = function.__code__.replace(co_filename=name)
    return function


@_as_part_of_importlib
def _import_and_catch_up(*arguments: Any, **options: Any) -> Any:
    module = _import(*arguments, **options)
    _catch_up()
    return module


def _identity(value: object) -> tuple[object, ...]:
    """Equal for the same object, or for decimal contexts that are alike."""
    if type(value) is decimal.Context:
        return describe_decimal(value) or _identity(_UNSET)
    return id(value), value  # The value keeps its id from being reused.


def _copy(value: object) -> object:
    return value.copy() if type(value) is decimal.Context else value


def _record_changes(before: dict[ContextVar[Any], tuple[object, ...]]) -> None:
    latest = {variable: _identity(value) for variable, value in _assignments}
    for variable, value in copy_context().items():
        is_setting = type(value) is decimal.Context or variable.name in _NUMPY_SETTINGS
        if variable is _UNDOING or (is_setting and _UNDOING.get(False)):
            continue
        known = before.get(variable, _identity(_UNSET)), latest.get(variable)
        if _identity(value) not in known:
            _assignments.append((variable, _copy(value)))
            # From now on, a job that is under way must notice its import of a loaded module.
            if builtins.__import__ is _import:
                builtins.__import__ = cast("Any", _import_and_catch_up)


def _catch_up() -> None:
    """Leaves alone a variable that the job has set for itself."""
    state, count = _worker_state.STATE.get(), len(_assignments)
    if state.get(_CAUGHT_UP, 0) == count:
        return
    first, state[_CAUGHT_UP] = state.get(_CAUGHT_UP, 0), count
    for index, (variable, value) in enumerate(_assignments[first:count], first):
        earlier = [_UNSET, *(it for each, it in _assignments[:index] if each is variable)]
        if _identity(variable.get(_UNSET)) in map(_identity, earlier):
            variable.set(_copy(value))
