"""The runner of a runtime's engine: each worker hands the jobs' code to a process of its own.

The engine still does all else that it does for a job. It sees functions, items and values only as
the proxies here, since their packages need not be importable in it.
"""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import _treadle_engine
from treadle._pickling import Nested, Pickled
from treadle_host import failures

from .child import Child, Failed
from .runner import Runner

_WARM_PROCESSES = 8
_SECONDS_TO_START = 30
# As in the scheduler: code may not be at fault for a kill from outside, so it gets this many tries.
_TRIES_IF_KILLED = 3
_KEYS = itertools.count()


class _Held:
    """A value that each process loads when it first needs it, and keeps while this lives."""

    def __init__(self, pickled: Pickled) -> None:
        self.key = next(_KEYS)
        self.pickled = pickled


class _WorkerProcess(threading.local):
    """A worker's process, and what that has been given."""

    child: Child | None = None
    held: dict[int, weakref.ref[_Held]]
    has_bundle = False


class _Arguments(NamedTuple):
    held: _Held


class _Item:
    __slots__ = ("block", "offset", "relay")

    def __init__(self, relay: Relay, block: _Held, offset: int) -> None:
        self.relay, self.block, self.offset = relay, block, offset

    def __repr__(self) -> str:
        return str(self.relay.ask("show_item", [self.block], self.offset)[0])

    def __reduce__(self) -> Any:
        return Nested(
            self.relay.ask("show_item", [self.block], self.offset)[1] or b"N."
        ).__reduce__()


class Relay(Runner):
    def __init__(self, config: _treadle_engine.Config, python: str) -> None:
        """Raises if `python` cannot be a runtime."""
        super().__init__(config)
        self._python = python
        self._own = _WorkerProcess()
        self._warm = [
            Child(python, self._blobs) for _ in range(min(config.workers, _WARM_PROCESSES))
        ]
        self.environment = self._warm[0].environment(_SECONDS_TO_START)

    def _activate(self, folder: str) -> None:
        """Each process does that for itself."""

    def load_function(self, pickled: Pickled) -> Callable[[object], Nested]:
        return functools.partial(self._run, self._load(pickled))

    load_worker_copy = load_function

    def load_arguments(self, pickled: Pickled) -> Any:
        return (_Arguments(self._load(pickled)),), {}

    def load_items(self, pickled: Pickled, count: int) -> list[_Item]:
        block = self._load(pickled)
        return [_Item(self, block, offset) for offset in range(count)]

    def describe(self, error: BaseException, failed_item: dict[str, Any]) -> failures.Description:
        if isinstance(error, Failed):
            return error.description
        if isinstance(error, failures.Interrupted):
            error = failures.Interrupted()  # Its frames are only this module's.
        return super().describe(error, failed_item)

    def is_retryable(self, error: BaseException, classes: Pickled, crashes: bool) -> bool:
        if not isinstance(error, Failed):
            return False
        return (
            crashes if error.description.crashed else bool(self.ask("last_error_is", [], classes))
        )

    def ask(self, method: str | None, needs: list[_Held], *arguments: object) -> Any:
        """Calls a method of the process, with the keys of `needs` before the `arguments`."""
        for tries in itertools.count(1):
            try:
                child = self._prepare(needs)
                return method and child.ask(method, *(each.key for each in needs), *arguments)
            except Failed as failure:
                if not failure.killed or tries == _TRIES_IF_KILLED:
                    raise

    def _load(self, pickled: Pickled) -> _Held:
        """Loads it at once, so that a failure is not taken for that of an item."""
        held = _Held(pickled)
        self.ask(None, [held])
        return held

    def _run(self, function: _Held, argument: object) -> Nested:
        if isinstance(argument, _Arguments):
            return Nested(self.ask("call", [function, argument.held]))
        if isinstance(argument, _Item):
            return Nested(self.ask("apply_to_held", [function, argument.block], argument.offset))
        return Nested(self.ask("apply", [function], argument))

    def _prepare(self, needs: list[_Held]) -> Child:
        own = self._own
        if own.child is None or not own.child.is_usable():
            if own.child is not None:
                own.child.end()
            own.held, own.has_bundle = {}, False
            own.child = self._take_child()
            _treadle_engine.follow(own.child.pid)
        if self._entered and not own.has_bundle:
            own.child.ask("enter_bundle", self._folder)
            own.has_bundle = True
        for held in needs:
            if held.key not in own.held:
                forget = [key for key, alive in own.held.items() if alive() is None]
                own.held = {key: it for key, it in own.held.items() if key not in forget}
                own.child.ask("hold", held.key, held.pickled, forget)
                own.held[held.key] = weakref.ref(held)
        return own.child

    def _take_child(self) -> Child:
        try:
            return self._warm.pop()
        except IndexError:
            return Child(self._python, self._blobs)
