"""Pickling, the same in a client and in an engine. Errors name what was being handled.

It is cloudpickle's, extended so that any supported Python can load what another has pickled. Stored
jobs and results call the `make_` and `finish_` functions here, so those must stay as they are.
"""

import io
import pickle
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle._errors import SerializationError

from . import loading
from .code import PYTHON_VERSION, foreign_code_error
from .pickler import Pickler
from .shared import Needs, Shared

__all__ = [
    "PLAIN",
    "PYTHON_VERSION",
    "Needs",
    "Nested",
    "Pickled",
    "Pickler",
    "Shared",
    "dump",
    "dump_into",
]

PLAIN = frozenset([type(None), bool, int, float, str, bytes])
"""These cannot be changed, and load anywhere. So they need no pickle of their own."""


def dump(
    value: object, what: str, target: str | None = None, needs: Needs | None = None, **options: Any
) -> bytes:
    """The last three are as for Pickler."""
    if type(value) in PLAIN:
        return pickle.dumps(value, 5)
    buffer = io.BytesIO()
    dump_into(buffer, value, what, target, needs, **options)
    return buffer.getvalue()


def dump_into(file: Any, value: object, what: str, *arguments: Any, **options: Any) -> None:
    try:
        Pickler(file, *arguments, **options).dump(value)
    except Exception as error:
        raise SerializationError(f"cannot pickle {what}: {_summary(error)}") from error


class Pickled(NamedTuple):
    data: bytes
    buffers: Sequence[bytes]
    what: str
    python_version: str

    def load(self) -> Any:
        try:
            if self.python_version == PYTHON_VERSION:
                return loading.loads(self.data, buffers=self.buffers)
            return _ForeignUnpickler(self).load()
        except (Exception, SystemExit) as error:
            raise SerializationError(f"cannot load {self.what}: {_summary(error)}") from error


class Nested(NamedTuple):
    """A value from `dump` that is passed on unopened. It loads as that value."""

    data: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.data,)


def _summary(error: BaseException) -> str:
    if isinstance(error, SerializationError):
        return str(error)
    return f"{type(error).__name__}: {error}"


class _ForeignUnpickler(loading.Unpickler):
    """Refuses the bytecode of a plain cloudpickle, which could crash this process."""

    def __init__(self, pickled: Pickled) -> None:
        super().__init__(io.BytesIO(pickled.data), buffers=pickled.buffers)
        self._python_version = pickled.python_version

    def find_class(self, module: str, name: str) -> Any:
        found = self._refuse_code(super().find_class(module, name))
        if name != "_builtin_type":
            return found
        return lambda type_name: self._refuse_code(found(type_name))

    def _refuse_code(self, found: object) -> Any:
        if found is types.CodeType:
            raise foreign_code_error("a function in it", self._python_version)
        return found
