"""In a runtime's process jobs take turns, so each gets the real environment, folder and so on.

What a job has changed is put aside while another runs. What an import changes holds for all.
"""

import contextlib
import locale
import os
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from treadle._pickling.prepared import change_environment
from treadle._worker_state import OUTSIDE_JOBS, State

from .folders import enter_folder

Values = dict[object, Any]
"""By a setting's name, or in bytes by that of an environment variable."""


def _umask() -> int:
    os.umask(mask := os.umask(0o77))
    return mask


def _folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    vars(warnings)["filters"].extend(filters)


def _settings() -> dict[str, tuple[Callable[[], Any], Callable[[Any], object]]]:
    """How to read and to write each."""
    settings: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
        "folder": (_folder, enter_folder),
        "umask": (_umask, os.umask),
        "stdout": (lambda: sys.stdout, lambda it: setattr(sys, "stdout", it)),
        "stderr": (lambda: sys.stderr, lambda it: setattr(sys, "stderr", it)),
        "warnings": (lambda: list(warnings.filters), _set_filters),
        "locale": (
            lambda: locale.setlocale(locale.LC_ALL),
            lambda it: locale.setlocale(locale.LC_ALL, it),
        ),
    }
    # Later versions keep these in context variables.
    numpy: Any = sys.modules.get("numpy")
    if getattr(numpy, "__version__", "9") < "2.1":
        settings["printing"] = numpy.get_printoptions, lambda it: numpy.set_printoptions(**it)
        if numpy.__version__ < "2":
            settings["errors"] = numpy.geterr, lambda it: numpy.seterr(**it)
    return settings


def _generators() -> Iterator[tuple[Any, Callable[[], Any], Callable[[Any], object]]]:
    yield random, random.getstate, random.setstate
    if numpy := sys.modules.get("numpy.random"):
        yield numpy, lambda: numpy.get_state(legacy=False), numpy.set_state


def _read() -> Values:
    values: Values = {name: read() for name, (read, _) in _settings().items()}
    values.update(vars(os.environ)["_data"])
    return values


def _changes(old: Values, new: Values) -> Values:
    if old == new:
        return {}
    return {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}


class Switcher:
    def __init__(self) -> None:
        self._common = _read()
        self._active = OUTSIDE_JOBS

    def switch_to(self, state: State) -> None:
        if state is self._active:
            return
        now = _read()
        generators = {module: read() for module, read, _ in _generators()}
        self._active[self] = _changes(self._common, now), generators
        self._active = state
        own, generators = state.pop(self, ({}, {}))

        changes = _changes(now, self._common | own)
        change_environment({name: it for name, it in changes.items() if isinstance(name, bytes)})
        if b"TZ" in changes:
            time.tzset()
        for name, (_, write) in _settings().items():
            if changes.get(name) is not None:
                write(changes[name])
        for module, _, write in _generators():
            write(generators[module]) if module in generators else module.seed()

    @contextlib.contextmanager
    def for_all_jobs(self) -> Iterator[None]:
        before = _read()
        try:
            yield
        finally:
            self._common |= _changes(before, _read())
