"""Finds the names that another version of NumPy has put in a pickle.

NumPy 2 moved most of the names that pickles use, and gave some of those functions new arguments.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

_RENAMED = {"bool": "bool_"}
# Where a name that has left a module is still found, in one version or another.
_PUBLIC_MODULES = ("numpy", "numpy.exceptions", "numpy.char", "numpy.linalg")


@functools.cache
def find(module: str, name: str) -> Any:
    import numpy

    is_old = numpy.__version__.startswith("1.")
    ours, theirs = ("numpy.core", "numpy._core") if is_old else ("numpy._core", "numpy.core")
    module = module.replace(theirs, ours)
    if name == "_frombuffer":
        return _from_buffer
    if is_old and module == "numpy.random._pickle":
        return functools.partial(_make_random, name, _look_up(module, name))
    try:
        return _look_up(module, _RENAMED.get(name, name))
    except (ImportError, AttributeError):
        for other in _PUBLIC_MODULES:
            try:
                return _look_up(other, name)
            except (ImportError, AttributeError):
                continue
        raise


def _look_up(module: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def _from_buffer(buffer: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Any:
    """`axes` came with NumPy 2.3, for an array whose axes are stored in another order."""
    import numpy

    array = numpy.frombuffer(buffer, dtype)
    if axes is None:
        return array.reshape(shape, order=order)
    return array.reshape(shape).transpose(axes)


def _make_random(name: str, make: Callable[..., Any], bits: Any, *more: Any) -> Any:
    """In NumPy 1, which knows a bit generator by its name. NumPy 2 gives the class or object."""
    import numpy.random

    if isinstance(bits, str):
        return make(bits, *more)
    if isinstance(bits, type):
        return _taking_seeds(bits)()
    return (numpy.random.Generator if "generator" in name else numpy.random.RandomState)(bits)


@functools.cache
def _taking_seeds(kind: Any) -> type:
    """A bit generator that takes NumPy 2's state, which includes the seed sequence."""

    def set_state(self: Any, state: Any) -> None:
        if isinstance(state, tuple):
            state, seeds = state
            kind.__init__(self, seeds)
        self.state = state

    return type(kind.__name__, (kind,), {"__setstate__": set_state})
