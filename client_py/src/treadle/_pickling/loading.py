"""Loads pickles whose names have moved: those of another NumPy, or of an earlier Treadle."""

import io
import pickle
import re
from collections.abc import Iterable
from typing import Any

from . import numpy_versions


def loads(data: bytes | memoryview, /, *, buffers: Iterable[Any] = ()) -> Any:
    """pickle.loads, with a second try if a name may have moved. `buffers` may be read twice."""
    try:
        return pickle.loads(data, buffers=buffers)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        if not (_is_ours_and_gone(error) or re.search(b"numpy", data)):
            raise
    return Unpickler(io.BytesIO(data), buffers=buffers).load()


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            return numpy_versions.find(module, name)
        try:
            found = super().find_class(module, name)
        except ModuleNotFoundError as error:
            if not (module.startswith("treadle.") and _is_ours_and_gone(error)):
                raise
            # A pickle names a public class by its private module. Its package still has it.
            return super().find_class(module.partition("._")[0], name)
        return loads if found is pickle.loads else found


def _is_ours_and_gone(error: Exception) -> bool:
    return isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("treadle.")
