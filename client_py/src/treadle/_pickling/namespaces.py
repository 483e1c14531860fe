"""Lets separately pickled functions of a script share their globals, as they would in a process."""

import contextvars
from types import FunctionType
from typing import Any

import cloudpickle

ACTIVE: contextvars.ContextVar[dict[object, dict[str, Any]]] = contextvars.ContextVar("namespaces")
"""Set while such a pickle is loaded: the globals so far, by the name of their module."""


class _Namespace:
    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names

    def __reduce__(self) -> tuple[Any, ...]:
        return make_namespace, (self._names,)


def amend(reduction: tuple[Any, ...]) -> tuple[Any, ...]:
    """Of a function, by cloudpickle."""
    make, (code, names, *rest), state = reduction[:3]
    return make, (code, _Namespace(names), *rest), state, None, None, finish_function


def make_namespace(names: dict[str, Any]) -> dict[str, Any]:
    return ACTIVE.get().setdefault(names.get("__name__"), names)


def finish_function(function: FunctionType, state: tuple[object, dict[str, Any]]) -> None:
    """A global that is there already may have been set since, so it stays."""
    names = state[1]["__globals__"]
    for name in names.keys() & function.__globals__.keys():
        del names[name]
    cloudpickle.cloudpickle._function_setstate(function, state)
