"""Lets separately pickled functions of a script share their globals, as they would in a process."""

import contextvars
import functools
import sys
import threading
from collections.abc import Container, Iterable
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _extract_code_globals, _should_pickle_by_reference

from treadle._worker_state import OUTSIDE_JOBS, STATE

from .script import ImportedScript

ACTIVE: contextvars.ContextVar[dict[object, dict[str, Any]]] = contextvars.ContextVar("namespaces")
"""The globals so far, by the name of their module, if they outlast a job. Otherwise they are in the
worker's state."""


class _Namespace:
    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names

    def __reduce__(self) -> tuple[Any, ...]:
        return make_namespace, (self._names,)


class _ScriptNamespace:
    def __reduce__(self) -> tuple[Any, ...]:
        return make_script_namespace, ()


class Versions:
    """Counts the changes to each global or class attribute, as pickling sees them. Thread-safe."""

    def __init__(self, *, shares_globals: bool, script: ImportedScript | None = None) -> None:
        """Without `shares_globals` each pickle has its own globals, which then count as part of a
        method. The functions of `script` always share theirs."""
        self.shares_globals = shares_globals or script is not None
        self.script = script
        self.shares_files: bool | None = None
        """Whether the workers can map this process's files. With None, such an array is copied."""
        self._lock = threading.Lock()
        self._seen: dict[tuple[object, str], tuple[object, int]] = {}

    def changes(self, holder: object, values: dict[str, Any]) -> dict[str, int]:
        """The versions of those that have changed. `holder` stands for their module or class."""
        return {name: count for name, it in values.items() if (count := self._of(holder, name, it))}

    def of_script(self, names: Iterable[str]) -> tuple[dict[str, Any], dict[str, int]]:
        """Those globals, with versions that are all newer than what the script's import makes."""
        assert self.script is not None
        values, versions = {}, {}
        for name in sorted(self.script.names.keys() & names):
            value = self.script.names[name]
            version = self._of("__main__", name, value)
            is_changed = version > 0 or self.script.is_changed(name)
            # What cannot travel, such as a connection, each process may well have made for itself.
            can_travel = self._seen["__main__", name][0] != id(value)
            if (is_changed and can_travel) or not self.script.is_made_by_import(name):
                values[name], versions[name] = value, version + 1
        return values, versions

    def _of(self, holder: object, name: str, value: object) -> int:
        mark = _fingerprint(value, None if self.shares_globals else set())
        with self._lock:
            before, version = self._seen.get((holder, name), (mark, 0))
            version += before is not mark and before != mark
            self._seen[holder, name] = mark, version
        return version


def _fingerprint(value: object, seen: set[object] | None) -> object:
    """With `seen`, that of a function covers the globals that it uses."""
    if isinstance(value, classmethod | staticmethod):
        return _fingerprint(value.__func__, seen)
    if isinstance(value, property):
        return [_fingerprint(each, seen) for each in (value.fget, value.fset, value.fdel)]
    if isinstance(value, FunctionType):
        if seen is None or value in seen or _should_pickle_by_reference(value):
            return value, value.__code__
        seen.add(value)
        used = map(value.__globals__.get, _extract_code_globals(value.__code__))
        return value, value.__code__, [_fingerprint(each, seen) for each in used]
    if value is None or type(value) in (bool, int, str, bytes):
        return type(value), value
    if isinstance(value, ModuleType | type):
        return value
    import hashlib  # It would add megabytes to each worker process.

    try:
        return hashlib.sha256(cloudpickle.dumps(value)).digest()
    except Exception:
        return id(value)


def amend(reduction: tuple[Any, ...], versions: Versions | None) -> tuple[Any, ...]:
    """Of a function, by cloudpickle."""
    make, (code, names, *rest), state = reduction[:3]
    changed = versions.changes(names.get("__name__"), state[1]["__globals__"]) if versions else {}
    return make, (code, _Namespace(names), *rest), (*state, changed), None, None, finish_function


def amend_for_script(
    reduction: tuple[Any, ...], values: dict[str, Any], versions: dict[str, int]
) -> tuple[Any, ...]:
    """Of a function that is to have the globals of the worker's own import of its script."""
    make, (code, _, *rest), state = reduction[:3]
    state[1]["__globals__"] = values
    return make, (code, _ScriptNamespace(), *rest), (*state, versions), None, None, finish_function


def make_script_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def make_from_script(qualified_name: str, values: dict[str, Any], versions: dict[str, int]) -> Any:
    names = make_script_namespace()
    names.update(news(names["__name__"], values, versions, names))
    return functools.reduce(getattr, qualified_name.split("."), sys.modules["__main__"])


def is_of_a_module(function: FunctionType) -> bool:
    """The globals of others, as from `exec`, may have the same name and yet be different ones."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    return getattr(module, "__dict__", None) is function.__globals__


def has_any() -> bool:
    """Whether the running job has loaded a script's function on this worker."""
    return ACTIVE in STATE.get()


def make_namespace(names: dict[str, Any]) -> dict[str, Any]:
    if (known := ACTIVE.get(None)) is None:
        known = {} if (state := STATE.get()) is OUTSIDE_JOBS else state.setdefault(ACTIVE, {})
    return known.setdefault(names.get("__name__"), names)


def finish_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    module, changed = function.__globals__, state[2] if len(state) > 2 else {}
    state[1]["__globals__"] = news(module.get("__name__"), state[1]["__globals__"], changed, module)
    cloudpickle.cloudpickle._function_setstate(function, state[:2])


def news(
    holder: object, values: dict[str, Any], changed: dict[str, int], present: Container[str]
) -> dict[str, Any]:
    """Those of `values` that must be set. One that is present may have been set by a task, so it
    stays, unless the client's has changed too."""
    versions = ACTIVE.get({}).setdefault(("versions", holder), {})
    newer = {name: count for name, count in changed.items() if count > versions.get(name, 0)}
    versions |= newer
    return {name: it for name, it in values.items() if name in newer or name not in present}
