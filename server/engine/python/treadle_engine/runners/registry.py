"""The runner of the engines for registered functions. It loads and makes nothing but JSON."""

import contextlib
import importlib
import operator
import os
import sys
from collections.abc import Callable
from typing import Any

from _treadle_engine import Config
from treadle import SerializationError
from treadle._pickling import PYTHON_VERSION, Pickled, json_codec
from treadle._pickling.snapshots import JsonSnapshots
from treadle._worker.task import MARK
from treadle_host import failures

from ..isolation.module_loader import load_uninstalled
from .threads import ThreadRunner

_FOLDS = {"add": operator.add, "min": min, "max": max}


class Registry(ThreadRunner):
    def __init__(self, config: Config) -> None:
        """Raises whatever the modules do."""
        super().__init__(config)
        load_uninstalled()
        sys.path.insert(1, os.getcwd())
        for module in map(importlib.import_module, config.registered_modules):
            marked = [each for each in vars(module).values() if _name_of(each)]
            if not marked:
                raise ValueError(f"{module.__name__} has no function marked @treadle.task")
            for function in marked:
                if self.functions.setdefault(name := _name_of(function), function) is not function:
                    raise ValueError(f"two functions are registered as {name!r}")

    def load_function(self, pickled: Pickled) -> Any:
        names = json_codec.load(pickled.data, pickled.what)
        if len(names) == 1:
            return self._find(names[0])
        mapper, combine, reduce = names
        fold = _FOLDS.get(combine) or (self._find(combine) if combine else None)
        return self._find(mapper), fold, self._find(reduce) if reduce else None

    def _find(self, name: str) -> Callable[..., Any]:
        if name not in self.functions:
            raise SerializationError(f"the function {name!r} is no longer registered")
        return self.functions[name]

    load_worker_copy = load_function

    def load_arguments(self, pickled: Pickled) -> Any:
        given = json_codec.load(pickled.data, pickled.what)
        args, kwargs = (given, {}) if isinstance(given, list) else (given.pop("*", []), given)
        if not isinstance(args, list):
            raise SerializationError('the arguments under "*" are not an array')
        return tuple(args), kwargs

    def load_items(self, pickled: Pickled, count: int) -> Any:
        return json_codec.load(pickled.data, pickled.what)

    def load_result(self, pickled: Pickled, is_json: bool, has_pairs: bool) -> list[Any]:
        if not is_json:
            raise SerializationError(f"a registered function takes only JSON, not {pickled.what}")
        return super().load_result(pickled, is_json, has_pairs)

    def snapshot_taker(self) -> Callable[[object], object]:
        return JsonSnapshots().take

    def encode(self, value: object) -> bytes:
        return json_codec.dump(value, "the result")

    def encode_item(self, item: object) -> bytes | None:
        with contextlib.suppress(SerializationError):
            return self.encode(item)
        return None

    def encode_pairs(self, pairs: bytes) -> bytes:
        from treadle._worker.columns import (
            decode_pairs,  # It needs protobuf, which is slow to import.
        )

        return self.encode(list(decode_pairs(pairs, PYTHON_VERSION)))

    def describe(self, error: BaseException, failed_item: dict[str, Any]) -> failures.Description:
        return super().describe(error, failed_item)._replace(exception=None)


def _name_of(value: object) -> str:
    name = getattr(value, "__dict__", {}).get(MARK) if callable(value) else None
    return name if isinstance(name, str) else ""
