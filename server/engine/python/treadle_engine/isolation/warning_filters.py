"""A worker that changes the filters of `warnings` does so for itself alone."""

import functools
import importlib
import warnings
from typing import Any

from .ownership import owns_process

_py_warnings: Any = importlib.import_module("_py_warnings")


def install() -> None:
    for name in ("_add_filter", "resetwarnings"):
        setattr(warnings, name, _on_own_filters(getattr(warnings, name)))


def _on_own_filters(change: Any) -> Any:
    @functools.wraps(change)
    def change_own(*args: Any, **kwargs: Any) -> None:
        is_common = _py_warnings._get_context() is _py_warnings._global_context
        if is_common and _py_warnings._use_context and not owns_process():
            _py_warnings._new_context()
        change(*args, **kwargs)

    change_own.__module__ = "warnings"  # So that it pickles by that name.
    return change_own
