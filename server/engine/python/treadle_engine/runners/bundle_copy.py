"""Keeps an engine's copy of its bundle as it was shipped, and tells which files code has changed.

File modes would not do: they do not bind root, and `shutil.copy` passes them on.
"""

import collections
import contextlib
import os
import shutil
import threading
import zipfile
from typing import BinaryIO

import _treadle_engine
from treadle import TreadleError

_KEPT_REMOVED_FILES = 32
_NAMED_FILES = 5


class BundleCopy:
    """Thread-safe."""

    def __init__(self, archive: str, folder: str) -> None:
        """`archive` has just been unpacked into `folder`."""
        self._archive = archive
        self._folder = folder
        self._lock = threading.Lock()
        self._count = 0
        self._latest: list[str] = []
        # Code may still hold one of these open, and write to it.
        self._removed = collections.deque[tuple[str, BinaryIO]]()
        self._shipped = {name: self._mark(name) for name in self._list("")}

    def count_changes(self) -> int:
        """Undoes any changes, and returns how often there have been some."""
        with self._lock:
            if _treadle_engine.take_folder_events() and (names := self._find_changes()):
                self._count, self._latest = self._count + 1, names
                for name in names:
                    with contextlib.suppress(OSError):  # Code that is running may be in the way.
                        self._restore(name) if name in self._shipped else self._remove(name)
            return self._count

    def error(self) -> TreadleError:
        names = ", ".join(self._latest[:_NAMED_FILES])
        return TreadleError(
            f"this job, or one that ran beside it, has changed {names} among its modules and "
            "included files. Those are a temporary copy, so the change is lost. "
            "Write to an absolute path outside them"
        )

    def _find_changes(self) -> list[str]:
        found = self._list("")
        names = {name for name, mark in found.items() if self._shipped.get(name) != mark}
        gone = self._shipped.keys() - found.keys()
        names = {name for name in names if not _is_folder_of(name, gone)} | gone
        for name, file in self._removed:
            if os.fstat(file.fileno()).st_size:
                names.add(name)
                file.truncate(0)
        return sorted(names)

    def _list(self, inner: str) -> dict[str, tuple[int, int]]:
        """Also watches each folder, before it looks at what that holds."""
        found: dict[str, tuple[int, int]] = {}
        path = os.path.join(self._folder, inner)
        with contextlib.suppress(FileNotFoundError), os.scandir(path) as entries:
            _treadle_engine.watch_folder(path)
            for entry in entries:
                name = os.path.join(inner, entry.name)
                with contextlib.suppress(FileNotFoundError):
                    if not entry.is_dir(follow_symlinks=False):
                        status = entry.stat(follow_symlinks=False)
                        if not _comes_from_reading(name, status.st_size):
                            found[name] = status.st_size, status.st_mtime_ns
                    elif entry.name != "__pycache__":
                        found |= self._list(name) or {name + os.sep: (0, 0)}
        return found

    def _mark(self, name: str) -> tuple[int, int]:
        """Dates the file back, so that a write within the same tick of the clock shows."""
        status = os.stat(path := os.path.join(self._folder, name))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - 2 * 10**9))
        return status.st_size, os.stat(path).st_mtime_ns

    def _restore(self, name: str) -> None:
        """In place, for code that has it open."""
        path = os.path.join(self._folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o755)
        with open(descriptor, "wb") as file, zipfile.ZipFile(self._archive) as archive:
            shutil.copyfileobj(archive.open(name), file)
            file.truncate()
        self._shipped[name] = self._mark(name)

    def _remove(self, name: str) -> None:
        path = os.path.join(self._folder, name)
        if name.endswith(os.sep):
            os.rmdir(path)
            return
        try:
            if os.stat(path, follow_symlinks=False).st_nlink == 1 and os.path.isfile(path):
                file = os.fdopen(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb")
                self._removed.append((name, file))
                file.truncate(0)
        finally:
            os.unlink(path)
            with contextlib.suppress(OSError):
                os.removedirs(os.path.dirname(path))  # Those that this has left empty.
            if len(self._removed) > _KEPT_REMOVED_FILES:
                self._removed.popleft()[1].close()


def _is_folder_of(name: str, files: set[str]) -> bool:
    return name.endswith(os.sep) and any(file.startswith(name) for file in files)


def _comes_from_reading(name: str, size: int) -> bool:
    """SQLite makes these files beside a database that it only reads."""
    return name.endswith("-shm") or (name.endswith("-wal") and size == 0)
