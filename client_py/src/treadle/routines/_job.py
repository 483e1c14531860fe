"""What routines need of the job that they run in."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from treadle._current import CURRENT, Current
from treadle._errors import CONSEQUENCES

from . import _native

T = TypeVar("T")


def free_threading() -> bool:
    """Whether routines compute in parallel, which they do unless the engine's GIL is on."""
    this_job()
    return _native.HAS_FIBERS and not sys._is_gil_enabled()


def this_job() -> Current:
    job = CURRENT.get()
    if job is None or not _native.IN_ENGINE:
        _native.refuse()
    return job


def at_end(callback: Callable[[], object]) -> None:
    """Has it called when the job's function is over, and before its routines are stopped."""
    _resources().at_end.append(callback)


def note_closing(error: BaseException | None, *, leaves_with: bool) -> None:
    """A channel is about to close while `error` is on its way, which may never be collected."""
    if isinstance(error, Exception) and not isinstance(error, CONSEQUENCES):
        job: Any = CURRENT.get()
        if job is not None and (resources := job._resources()):
            resources.closing_errors.append((error, leaves_with))


def shared(name: str, make: Callable[[], T]) -> T:
    """The job's one object of that name."""
    objects: dict[str, T] = _resources().shared
    return objects[name] if name in objects else objects.setdefault(name, make())


def _resources() -> Any:
    return cast("Any", this_job())._resources() or _native.refuse()
