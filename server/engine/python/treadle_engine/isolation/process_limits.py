"""The umask and the recursion limit. Code often sets one and puts it back, so that is no error."""

import functools
import operator
import os
import sys
import threading
from typing import Any

from treadle import TreadleError
from treadle._worker_state import STATE

from .ownership import OWN_PROCESS, owns_process

_umask, _get_limit, _set_limit = os.umask, sys.getrecursionlimit, sys.setrecursionlimit
_MAKING_FILES = frozenset(
    {"os.mkdir", "os.fork", "os.forkpty", "os.posix_spawn", "subprocess.Popen", "sqlite3.connect"}
)
_LOCK = threading.Lock()
_common_mask = 0
_common_limit = _get_limit()


def install() -> None:
    global _common_mask
    _umask(_common_mask := _umask(0))
    os.umask, sys.getrecursionlimit, sys.setrecursionlimit = umask, get_limit, set_limit
    umask.__module__ = "os"  # So that it pickles by the name under which it is found.


@functools.wraps(_umask)
def umask(mask: int, /) -> int:
    """A worker's own mask is only noted. It matters once the worker makes a file."""
    global _common_mask
    mask = operator.index(mask) & 0o777
    if owns_process():
        _common_mask = mask
        return _umask(mask)
    before: int = STATE.get().pop(umask, _common_mask)
    if mask != _common_mask:
        _watch_new_files()
        STATE.get()[umask] = mask
    return before


@functools.cache
def _watch_new_files() -> None:
    sys.addaudithook(_refuse_new_file)


def _refuse_new_file(event: str, arguments: tuple[Any, ...]) -> None:
    is_new = event in _MAKING_FILES or (event == "open" and arguments[2] & os.O_CREAT)
    if is_new and umask in STATE.get():
        raise TreadleError(
            "this job has changed its umask, which cannot differ from that of other workers: they "
            f"are threads of the same process. Give the job a process of its own: {OWN_PROCESS}"
        )


@functools.wraps(_get_limit)
def get_limit() -> int:
    limit: int = STATE.get().get(get_limit, _common_limit)
    return limit


@functools.wraps(_set_limit)
def set_limit(limit: int, /) -> None:
    """The real limit only rises, since another worker may count on it."""
    global _common_limit
    with _LOCK:
        if operator.index(limit) < 1 or limit > _get_limit():
            _set_limit(limit)
        if owns_process():
            _common_limit = limit
        else:
            STATE.get()[get_limit] = limit
