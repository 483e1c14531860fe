"""Tells whether a module's file has been edited since an import that nobody watched."""

import contextlib
import functools
import os
import sys
import time
from importlib.machinery import ModuleSpec, SourceFileLoader


def was_edited(module: object, spec: ModuleSpec, text: bytes) -> bool:
    try:
        status = os.stat(spec.origin or "")
    except OSError:
        return False
    started = _process_start()
    if started is not None and status.st_ctime <= started:
        return False
    if (is_stale := _is_bytecode_stale(spec, status)) or (started is None and is_stale is False):
        return is_stale
    return not agrees(module, text)


def agrees(module: object, text: bytes) -> bool:
    from .comparing import has_definitions  # It needs the pickler, which is slow to import.

    return has_definitions(module, text)


@functools.cache
def _process_start() -> float | None:
    """As a file's time; rounded up, since no module is imported within a tick of the clock."""
    with contextlib.suppress(OSError), open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19]) + 1
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return booted + ticks / os.sysconf("SC_CLK_TCK")
    return None


def _is_bytecode_stale(spec: ModuleSpec, source: os.stat_result) -> bool | None:
    """An import leaves the source's time and size there. None if this one may not have."""
    if sys.dont_write_bytecode or not spec.cached or type(spec.loader) is not SourceFileLoader:
        return None
    with contextlib.suppress(OSError), open(spec.cached, "rb") as file:
        header = file.read(16)
        if header[4:8] == bytes(4) and os.access(os.path.dirname(spec.cached), os.W_OK):
            now = (int(source.st_mtime), source.st_size)
            return header[8:] != b"".join((it % 2**32).to_bytes(4, "little") for it in now)
    return None
