"""Pickling, the same in a client and in an engine. Errors name what was being handled."""

import io
import pickle
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from ._errors import SerializationError

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

_SENT_CLASSES: "weakref.WeakSet[type]" = weakref.WeakSet()


def dump(value: object, what: str) -> bytes:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, protocol=5).dump(value)
    except Exception as error:
        raise SerializationError(f"cannot pickle {what}: {_summary(error)}") from error
    return buffer.getvalue()


def load(data: bytes, buffers: Iterable[bytes], what: str) -> Any:
    """For an engine, whose copy of a class must follow the client's."""
    return _loading(what, lambda: pickle.loads(data, buffers=buffers))


def load_result(data: bytes, buffers: Iterable[bytes], what: str, python_version: str) -> Any:
    return _loading(what, _ResultUnpickler(data, buffers, python_version).load)


def _loading(what: str, unpickle: Callable[[], Any]) -> Any:
    try:
        return unpickle()
    except (Exception, SystemExit) as error:
        raise SerializationError(f"cannot load {what}: {_summary(error)}") from error


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        reduction = super().reducer_override(obj)
        if isinstance(obj, type) and reduction is not NotImplemented:
            _SENT_CLASSES.add(obj)
        return reduction


class _ResultUnpickler(pickle.Unpickler):
    """Leaves this process's own classes alone, and refuses bytecode that could crash it."""

    def __init__(self, data: bytes, buffers: Iterable[bytes], python_version: str) -> None:
        super().__init__(io.BytesIO(data), buffers=buffers)
        self._python_version = python_version

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "cloudpickle":
            return super().find_class(module, name)
        if self._python_version != PYTHON_VERSION:
            raise pickle.UnpicklingError(
                f"it holds code from Python {self._python_version}, "
                f"and this is Python {PYTHON_VERSION}"
            )
        found = super().find_class(module, name)
        if name != "_class_setstate":
            return found
        # cloudpickle finds the original class, but would give it the engine's copies of its
        # methods, with their copies of the globals.
        return lambda cls, state: cls if cls in _SENT_CLASSES else found(cls, state)
