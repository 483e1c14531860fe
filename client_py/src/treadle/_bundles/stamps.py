"""Tells whether files or folders may have changed, without reading them."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

# A second change within a tick of the file system's clock leaves the times as they were.
_TICK_NS = 20 * 10**6
_COARSE_TICK_NS = 2 * 10**9


class Stamps:
    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, ...] | None] = {}
        self._is_too_early = False

    def add(self, paths: Iterable[str | Path]) -> None:
        """Comes before they are read."""
        for path in map(str, paths):
            if (stamp := self._stamps.setdefault(path, _stamp(path))) is not None:
                changed = max(stamp[2:])
                tick = _TICK_NS if changed % 10**9 else _COARSE_TICK_NS
                self._is_too_early |= abs(time.time_ns() - changed) < tick

    def hold(self) -> bool:
        stamps = self._stamps.copy().items()
        return not self._is_too_early and all(_stamp(path) == stamp for path, stamp in stamps)


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
