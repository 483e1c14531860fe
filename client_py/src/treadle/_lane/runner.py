"""What the engine calls for whatever of a lane's tasks is not plain."""

import pickle
from collections.abc import Sequence
from typing import Any

from .._executor.tasks import Runner
from .._pickling import Needs, dump

Definition = tuple[int, bytes, bool, str]
"""A function's key, its pickle, whether a worker may use one copy for many tasks, and its name."""


class LaneRunner:
    def __init__(self, owner: str, initializer: Any, prefix: str) -> None:
        """The first two are as for Runner. Tasks' ids start with `prefix`."""
        self._runner = Runner(owner, initializer, {})
        self._prefix = prefix

    def id_of(self, number: int) -> str:
        return f"{self._prefix}-{number}"

    def load_function(self, definition: Definition) -> tuple[Any, bool]:
        key, data, reusable, _ = definition
        return self._runner.take_seat().function(key, data, reusable), reusable

    def load_arguments(self, parts: Sequence[Any]) -> Any:
        return self._runner.take_seat().load(parts[0], "the arguments", parts[1:])

    def dump_result(self, value: object) -> list[Any]:
        return dump_parts(value, "the result")


def dump_parts(
    value: object, what: str, target: str | None = None, needs: Needs | None = None, **options: Any
) -> list[Any]:
    """A pickle, and its out-of-band buffers."""
    buffers: list[pickle.PickleBuffer] = []
    data = dump(value, what, target, needs, buffer_callback=buffers.append, **options)
    return [data, *(buffer.raw() for buffer in buffers)]


class Parts:
    """Loads as the value that `dump_parts` was given."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts = [bytearray(part) for part in parts]

    def __reduce__(self) -> tuple[Any, ...]:
        return make_from_parts, (self._parts,)


def make_from_parts(parts: Sequence[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])
