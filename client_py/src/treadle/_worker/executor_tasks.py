"""An executor's tasks as they travel, and the code that runs them on a worker."""

import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from types import CoroutineType
from typing import Any

from treadle import _worker_state
from treadle._current import CURRENT, Current
from treadle._errors import TreadleError
from treadle._pickling import PLAIN, PYTHON_VERSION, Pickled, dump, identity, namespaces
from treadle._pickling.prepared import DEFAULTS, Settings
from treadle._pickling.snapshots import Snapshots

# Nothing tells a worker that an executor has ended, so it keeps those that it has used last.
_KEPT_EXECUTORS = 64
_KEPT_FUNCTIONS = 256

Task = tuple[int, Any]
"""The key of a function; and plain arguments, a pickled (args, kwargs), or in a list a pickled
chunk of args."""


class InitializerFailed(TreadleError):
    pass


def run_chunk(function: Callable[..., Any], calls: Iterable[Any]) -> list[Any]:
    """Gives what pickles as the list of their values."""
    take = Snapshots().take
    return [take(function(*args)) for args in calls]


class ExecutorState:
    """What one executor has on one worker."""

    def __init__(self, executor: str) -> None:
        self._owner = f"{executor}/{threading.get_ident()}"
        self.namespaces: dict[object, dict[str, Any]] = {}
        self._functions: dict[int, Callable[..., Any]] = {}
        self.context = _worker_state.new_context()
        self.settings = DEFAULTS
        self.is_initialized = False
        self.failure = ""
        self.job: object = None

    def load(self, data: bytes, what: str, buffers: Sequence[Any] = ()) -> Any:
        active, owned = namespaces.ACTIVE.set(self.namespaces), identity.OWNER.set(self._owner)
        try:
            return Pickled(data, buffers, what, PYTHON_VERSION).load()
        finally:
            identity.OWNER.reset(owned)
            namespaces.ACTIVE.reset(active)

    def function(self, key: int, data: bytes, reusable: bool) -> Any:
        if (function := self._functions.get(key)) is None:
            function = self.load(data, "the function")
            if reusable:
                if len(self._functions) == _KEPT_FUNCTIONS:
                    self._functions.clear()
                self._functions[key] = function
        return function


class _Worker(threading.local):
    def __init__(self) -> None:
        # Apart, so that states that are mere caches never displace an initializer's work.
        self.states: dict[str, ExecutorState] = {}
        self.initialized_states: dict[str, ExecutorState] = {}


_WORKER = _Worker()


async def _awaited(coroutine: Any, context: Context) -> Any:
    for variable, setting in context.items():
        variable.set(setting)
    value = await coroutine
    return value if type(value) in PLAIN else (dump(value, "the result"),)


class Runner:
    """The function of a map whose items are Tasks. What is not plain it pickles, in a tuple."""

    def __init__(
        self, executor: str, initializer: Any, functions: dict[int, Any], settings: Settings
    ) -> None:
        """Each function is its pickle, with whether a worker may use one copy for all its tasks."""
        self._executor = executor
        self._initializer = initializer
        self._functions = functions
        self.settings = settings

    def __call__(self, task: Task) -> Any:
        state = self.state()
        return state.context.run(self._run, state, CURRENT.get(), *task)

    def state(self) -> ExecutorState:
        """This worker's."""
        states = _WORKER.states if self._initializer is None else _WORKER.initialized_states
        state = states.pop(self._executor, None) or ExecutorState(self._executor)
        if len(states) == _KEPT_EXECUTORS:
            del states[next(iter(states))]
        states[self._executor] = state
        return state

    def prepare(self, state: ExecutorState) -> None:
        """In its context, before a task."""
        _worker_state.enter()
        if state.settings != self.settings:
            self.settings.apply(state.settings)
            state.settings = self.settings
        if self._initializer is not None and not state.is_initialized:
            try:
                initializer, arguments = state.load(self._initializer, "the initializer")
                _worker_state.initialize(initializer, *arguments)
            except (Exception, SystemExit, KeyboardInterrupt):
                state.failure = traceback.format_exc()
            state.is_initialized = True
        if state.failure:
            raise InitializerFailed(state.failure)

    def _run(self, state: ExecutorState, job: Current | None, key: int, arguments: Any) -> Any:
        CURRENT.set(job)
        self.prepare(state)
        function = state.function(key, *self._functions[key])
        if type(arguments) is tuple:
            value = function(*arguments)
        elif type(arguments) is list:
            value = run_chunk(function, state.load(arguments[0], "the arguments"))
        else:
            args, kwargs = state.load(arguments, "the arguments")
            value = function(*args, **kwargs)
        if type(value) in PLAIN:
            return value
        if type(value) is CoroutineType:
            return _awaited(value, state.context.copy())
        return (dump(value, "the result"),)
