"""Lets separately pickled functions of a script share their globals, as they would in a process."""

import contextvars
import hashlib
import threading
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

ACTIVE: contextvars.ContextVar[dict[object, dict[str, Any]]] = contextvars.ContextVar("namespaces")
"""Set while such a pickle is loaded: the globals so far, by the name of their module."""


class _Namespace:
    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names

    def __reduce__(self) -> tuple[Any, ...]:
        return make_namespace, (self._names,)


class Versions:
    """Counts the changes to each global, as they are seen in pickling. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: dict[tuple[object, str], tuple[object, int]] = {}

    def of(self, module: object, name: str, value: object) -> int:
        mark = _fingerprint(value)
        with self._lock:
            before, version = self._seen.get((module, name), (mark, 0))
            version += before is not mark and before != mark
            self._seen[module, name] = mark, version
        return version


def _fingerprint(value: object) -> object:
    if isinstance(value, FunctionType):  # The globals that it uses have their own versions.
        return value, value.__code__
    if isinstance(value, ModuleType | type):
        return value
    try:
        return hashlib.sha256(cloudpickle.dumps(value)).digest()
    except Exception:
        return id(value)


def amend(reduction: tuple[Any, ...], versions: Versions) -> tuple[Any, ...]:
    """Of a function, by cloudpickle."""
    make, (code, names, *rest), state = reduction[:3]
    changed = {
        name: version
        for name, value in state[1]["__globals__"].items()
        if (version := versions.of(names.get("__name__"), name, value))
    }
    return make, (code, _Namespace(names), *rest), (*state, changed), None, None, finish_function


def make_namespace(names: dict[str, Any]) -> dict[str, Any]:
    return ACTIVE.get().setdefault(names.get("__name__"), names)


def finish_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    """A global that is there already may have been set since. So it stays, unless the client's has
    changed too."""
    names = state[1]["__globals__"]
    changed = state[2] if len(state) > 2 else {}
    versions = ACTIVE.get().setdefault(("versions", function.__globals__.get("__name__")), {})
    for name in list(names):
        if changed.get(name, 0) > versions.get(name, 0):
            versions[name] = changed[name]
        elif name in function.__globals__:
            del names[name]
    cloudpickle.cloudpickle._function_setstate(function, state[:2])
