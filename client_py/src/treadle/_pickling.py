"""Pickling, the same in a client and in an engine. Errors name what was being handled."""

import io
import pickle
import sys
from collections.abc import Iterable
from typing import Any

import cloudpickle

from ._errors import SerializationError

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def dump(value: object, what: str) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(value, protocol=5)
    except Exception as error:
        raise SerializationError(f"cannot pickle {what}: {_summary(error)}") from error
    return pickled


def load(
    data: bytes, buffers: Iterable[bytes], what: str, python_version: str = PYTHON_VERSION
) -> Any:
    try:
        if python_version == PYTHON_VERSION:
            return pickle.loads(data, buffers=buffers)
        return _ForeignUnpickler(data, buffers, python_version).load()
    except (Exception, SystemExit) as error:
        raise SerializationError(f"cannot load {what}: {_summary(error)}") from error


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class _ForeignUnpickler(pickle.Unpickler):
    """Loads data from another version of Python, but not its bytecode, which could crash ours."""

    def __init__(self, data: bytes, buffers: Iterable[bytes], python_version: str) -> None:
        super().__init__(io.BytesIO(data), buffers=buffers)
        self._python_version = python_version

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "cloudpickle":
            raise pickle.UnpicklingError(
                f"it holds code from Python {self._python_version}, "
                f"and this is Python {PYTHON_VERSION}"
            )
        return super().find_class(module, name)
