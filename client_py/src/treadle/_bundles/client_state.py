"""What a job takes over from the code that submits it, since a plain loop there would have it."""

import contextvars
import decimal
import functools
import os
import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol

from treadle._pickling.prepared import Settings

# A shared daemon's settings, and a path to packages that are built for the caller's Python.
_NOT_FOR_JOBS = ("TREADLE_", "PYTHONPATH")


def environment_for_jobs() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_NOT_FOR_JOBS)}


class Process(NamedTuple):
    """How this process differs from its daemon. Jobs share an engine only if that is the same."""

    folder: str | None = None
    environment: tuple[tuple[str, str | None], ...] = ()
    inode: int | None = None
    """The folder's, since another may take its name."""
    is_callers: bool = False
    """Whether jobs get this process's folder and environment at all."""
    initializer: str = ""
    """A digest of the jobs' initializer, which may set the globals of the user's modules."""

    def differs(self) -> bool:
        return self.folder is not None or bool(self.environment)


class ClientState(NamedTuple):
    process: Process
    settings: Settings


class _Extension(Protocol):
    def process_hash(self) -> int: ...
    def raw_bytes(self, value: object, /) -> bytes: ...


class StateReader:
    """A shared daemon has its own working directory and environment, so this reads neither."""

    def read(self) -> ClientState:
        return ClientState(self._read_process(), Settings.current())

    def probes(self, native: _Extension) -> tuple[object, ...]:
        """Cheap functions, each followed by what it gives while `read` would not change."""
        probes: list[Callable[[], object]] = [
            contextvars.copy_context,
            functools.partial(native.raw_bytes, decimal.getcontext()),
        ]
        if getattr(numpy := sys.modules.get("numpy"), "__version__", "9") < "2.1" and numpy:
            probes += [numpy.geterr, numpy.get_printoptions]  # They are in no context variable.
        return tuple(each for probe in probes for each in (probe, probe()))

    def _read_process(self) -> Process:
        return Process()


class OwnDaemonStateReader(StateReader):
    """For a daemon that this process starts now."""

    def __init__(self, *, jobs_outlast_it: bool) -> None:
        self._folder = None if jobs_outlast_it else _working_directory()
        self._environment = environment_for_jobs()
        self._latest: tuple[object, tuple[tuple[str, str | None], ...]] = (None, ())

    def probes(self, native: _Extension) -> tuple[object, ...]:
        return (*super().probes(native), native.process_hash, native.process_hash())

    def _read_process(self) -> Process:
        encoded = vars(os.environ)["_data"]  # Decoding it all would take longer than a submission.
        seen, changes = self._latest
        if encoded != seen:
            seen, now, first = dict(encoded), environment_for_jobs(), self._environment
            names = sorted(name for name in now | first if now.get(name) != first.get(name))
            self._latest = seen, (changes := tuple((name, now.get(name)) for name in names))
        folder = _working_directory()
        path, inode = (None, None) if folder == self._folder else folder
        return Process(path, changes, inode, is_callers=True)


def _working_directory() -> tuple[str, int]:
    """Its path, which is empty if it has been removed; and its inode."""
    try:
        return os.getcwd(), os.stat(".").st_ino
    except (FileNotFoundError, PermissionError):
        return "", 0
