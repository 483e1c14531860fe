"""Sleeps, locks, queues and joins. To `threading`, each routine is a thread of its own."""

import _queue
import _signal  # type: ignore[import-not-found]
import _thread
import operator
import os
import time
from typing import Any

from treadle.routines import _native

from .waiting import Original, look_until, replaces

_thread_ident = _native.intercept(_thread.get_ident, _native.identity, False)

# These are native, so that no interrupt comes between taking a lock and the `with` that frees it.
for _kind, _names, _replacement, _signals in (
    (_thread.LockType, "acquire acquire_lock __enter__", _native.acquire_lock, False),
    (_thread.LockType, "release release_lock __exit__", None, True),
    (_thread.RLock, "acquire __enter__", _native.acquire_rlock, False),
    (_thread.RLock, "release __exit__", _native.release_rlock, True),
    (_thread.RLock, "_is_owned _recursion_count", _native.ask_rlock, False),
    (_thread.RLock, "_release_save", _native.save_rlock, True),
    (_thread.RLock, "_acquire_restore", _native.restore_rlock, False),
    (_queue.SimpleQueue, "put put_nowait", None, True),
):
    for _name in _names.split():
        _native.intercept(getattr(_kind, _name), _replacement, _signals)


@replaces(getattr(time.sleep, "__wrapped__", time.sleep))
def _sleep(original: Original, seconds: Any, /) -> None:
    if not isinstance(seconds, float) and hasattr(seconds, "__index__"):
        seconds = operator.index(seconds)
    if hasattr(seconds, "__float__") and 0 <= seconds < _thread.TIMEOUT_MAX:
        _native.pause(seconds)
    else:
        original(seconds)  # Which says what is wrong.


@replaces(_queue.SimpleQueue.get)
def _get(original: Original, queue: Any, /, block: bool = True, timeout: Any = None) -> Any:
    if not block or (timeout is not None and not timeout > 0):
        return original(queue, block, timeout)
    taken = []

    def take() -> bool:
        try:
            taken.append(original(queue, False))
        except _queue.Empty:
            return False
        return True

    if not take() and not _native.retry(queue, take, timeout):
        raise _queue.Empty
    return taken[0]


@replaces(_thread._ThreadHandle.join)
def _join(original: Original, handle: Any, timeout: float | None = None, /) -> None:
    if look_until(handle.is_done, None if timeout is None or timeout < 0 else timeout):
        original(handle)


@replaces(os.waitpid)
def _waitpid(original: Original, pid: int, options: int, /) -> Any:
    found = (0, 0)

    def has_changed() -> object:
        nonlocal found
        found = original(pid, options | os.WNOHANG)
        return found[0] or options & os.WNOHANG

    look_until(has_changed, None)
    return found


@replaces(_signal.pthread_kill, time.pthread_getcpuclockid)
def _call_with_thread(original: Original, ident: int, /, *args: object) -> Any:
    """These take what get_ident() gives for an address."""
    if ident == _native.identity():
        ident = _thread_ident()
    elif ident % 2:
        raise ProcessLookupError("that is a routine's identity, not a thread's")
    return original(ident, *args)
