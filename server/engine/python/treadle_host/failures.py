"""Describes an exception for the daemon, and pickles it, traceback and all, for the client."""

import contextlib
import io
import reprlib
import sys
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any, NamedTuple, cast

from treadle import SerializationError
from treadle._pickling import Pickler, dump, tracebacks

_MAX_MESSAGE = 4_000
_MAX_TRACEBACK = 32_000
_ADVICE = "The Python that runs the job does not have it."
_ABSENT: Any = object()
_REPR = reprlib.Repr()
_REPR.maxstring = _REPR.maxother = 120


class Interrupted(BaseException):
    """Raised in a job's code to stop it. `except Exception` does not catch it."""


class Description(NamedTuple):
    type_name: str
    message: str
    traceback: str
    exception: bytes | None
    crashed: bool = False


def brief(value: object) -> str:
    """A short repr, even of an object whose own is huge or raises."""
    try:
        return _REPR.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def describe(error: BaseException, index: int | None = None, item: object = _ABSENT) -> Description:
    if isinstance(error, StopIteration):
        # Raised again in the client, it would end whatever loop the client is in, in silence.
        cause, error = error, RuntimeError("the job's function raised StopIteration")
        error.__cause__ = cause
    _advise_on_missing_module(error)
    notes = _notes_of(error)
    if index is not None:
        shown = "" if item is _ABSENT else f": {brief(item)}"
        add_note(error, f"while processing item {index}{shown}")
    summary = traceback.TracebackException.from_exception(error, compact=True)
    description = Description(
        type_name=_clip(type(error).__name__, _MAX_MESSAGE),
        message=_clip(str(summary), _MAX_MESSAGE),
        traceback=_clip("".join(summary.format()), _MAX_TRACEBACK),
        # SystemExit and the like must not be raised in the client.
        exception=_pickle_exception(error) if isinstance(error, Exception) else None,
    )
    if index is not None:
        vars(error)["__notes__"] = notes  # The same exception may be raised for other items.
    return description


def _advise_on_missing_module(error: BaseException) -> None:
    """In the message, since Python 3.10 shows no notes."""
    missing = error.__cause__ if isinstance(error, SerializationError) else error
    if not isinstance(missing, ModuleNotFoundError) or not missing.name or _ADVICE in str(error):
        return
    advised = (
        f"{error}. {_ADVICE} Install its package on the daemon's host, with "
        f"`{sys.executable} -m pip install`; or choose a Python that has it, with the option "
        f"runtime=; or, if it is pure Python, ship it with "
        f"include=[{missing.name.partition('.')[0]!r}]"
    )
    error.args = (advised,)
    if error is missing:
        missing.msg = advised


def add_note(error: BaseException, note: str) -> None:
    """Unlike the method, this works on a class that is frozen or has its own __getattr__."""
    vars(error)["__notes__"] = [*_notes_of(error), note]


def _notes_of(error: BaseException) -> list[str]:
    notes = vars(error).get("__notes__")
    return notes if isinstance(notes, list) else []


def dump_or_none(value: object) -> bytes | None:
    try:
        return dump(value, "a value")
    except SerializationError:
        return None


def _clip(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def _pickle_exception(error: Exception) -> bytes | None:
    buffer = io.BytesIO()
    try:
        _ExceptionPickler(buffer).dump(error)
    except Exception:
        return None
    return buffer.getvalue()


def _rebuilds(error: BaseException, build: Callable[..., object], args: tuple[Any, ...]) -> bool:
    with contextlib.suppress(Exception):
        return str(build(*args)) == str(error)
    return False


class _ExceptionPickler(Pickler):
    """Adds tracebacks and causes, without registering anything for the jobs' own pickles."""

    def reducer_override(self, obj: object) -> Any:
        from tblib import pickling_support as tblib  # Only a failure pays for the import.

        if isinstance(obj, TracebackType):
            return tracebacks.reduce(obj)
        if not isinstance(obj, BaseException):
            return super().reducer_override(obj)
        build, args, *state = cast("tuple[Any, ...]", obj.__reduce__())
        if not _rebuilds(obj, build, args):
            # This skips __init__, which suits a class whose arguments are not its `args`; but it
            # would lose the fields of those written in C.
            return tblib.pickle_exception(obj)
        chain = (obj.__cause__, obj.__traceback__, obj.__context__, obj.__suppress_context__)
        notes = getattr(obj, "__notes__", None)
        return (tblib.unpickle_exception, (build, args, *chain, notes), *state)
