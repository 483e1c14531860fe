"""What the engine calls for whatever of a lane's tasks is not plain."""

import decimal
import pickle
from collections.abc import Callable, Sequence
from contextvars import Context
from typing import Any

from treadle._pickling import Needs, classes, dump
from treadle._pickling.prepared import DEFAULTS
from treadle._worker_state import STATE, State, enter, new_context

from .executor_tasks import ExecutorState, Runner

Definition = tuple[int, bytes, bool, str]
"""A function's key, its pickle, whether a worker may use one copy for many tasks, and its name."""


class LaneRunner:
    def __init__(self, runner: Runner, prefix: str, *, is_executor: bool) -> None:
        """Tasks' ids start with `prefix`."""
        self._runner = runner
        self._prefix = prefix
        self._is_executor = is_executor

    def context(self) -> tuple[Context, State | None, bool]:
        """For this worker's next tasks; its state, if a task may leave nothing there; and whether
        it holds a setting that can be changed in place."""
        if self._is_executor:
            return self._runner.state().context, None, False
        context = new_context()
        context.run(enter)
        context.run(self._runner.settings.apply, DEFAULTS)
        return context, context[STATE], decimal.Context in map(type, context.values())

    def id_of(self, number: int) -> str:
        return f"{self._prefix}-{number}"

    def load_function(self, definition: Definition) -> tuple[Any, bool]:
        key, data, reusable, _ = definition
        # One that is not reusable is loaded for each task, just before its arguments.
        self._runner.state().job = None if reusable else object()
        return self._load(ExecutorState.function, key, data, reusable), reusable

    def load_arguments(self, parts: Sequence[Any]) -> Any:
        return self._load(ExecutorState.load, parts[0], "the arguments", parts[1:])

    def dump_result(self, value: object) -> list[Any]:
        return dump_parts(value, "the result")

    def _load(self, load: Callable[..., Any], *arguments: Any) -> Any:
        state = self._runner.state()
        if self._is_executor:
            self._runner.prepare(state)
            return load(state, *arguments)
        token = classes.JOB.set(state.job or object())
        try:
            return load(state, *arguments)
        finally:
            classes.JOB.reset(token)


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
