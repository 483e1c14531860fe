"""What a job takes over from the code that submits it, since a plain loop there would have it."""

import contextvars
import decimal
import functools
import os
import site
import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol

from treadle._pickling.prepared import Settings
from treadle._pickling.script import ImportedScript
from treadle._worker.own_code import is_own

from .environment import environment_for_jobs
from .loaded import IMPORTS


def unusual_path() -> tuple[str, ...]:
    """The folders of installed packages, if a new process of this Python would lack any."""
    installed = tuple(it for it in map(os.path.abspath, sys.path) if not is_own(it))
    usual = (sys.prefix, sys.base_prefix, site.getusersitepackages())
    return () if all(it.startswith(usual) for it in installed) else installed


class Pool(NamedTuple):
    """What the processes of a pool take over from their program, as under `spawn`."""

    argv: tuple[str, ...]
    authkey: str
    """That of `multiprocessing`, in hexadecimal."""
    script: tuple[str, str, str | None] | None
    """The text, path and package of `__main__`, if they are to import it."""
    pid: int
    reseeds: bool
    """Whether the global random generators are to forget a seed that this import gives them."""
    reloads: int = 0
    """A module that has been reloaded takes new processes."""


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
    path: tuple[str, ...] = ()
    """For processes of this Python: what their `sys.path` is to start with."""
    pool: Pool | None = None

    def differs(self) -> bool:
        return self.folder is not None or bool(self.environment or self.path)


class ClientState(NamedTuple):
    process: Process
    settings: Settings


class _Extension(Protocol):
    def process_hash(self) -> int: ...
    def raw_bytes(self, value: object, /) -> bytes: ...


class StateReader:
    """A shared daemon has its own working directory and environment, so this reads neither."""

    script: ImportedScript | None = None
    """Set if the workers import it, and an executor's tasks are to use their copy."""

    def read(self) -> ClientState:
        return ClientState(self._read_process(), Settings.current())

    def probes(self, native: _Extension) -> tuple[object, ...]:
        """Cheap functions, each followed by what it gives while `read` would not change."""
        probes: list[Callable[[], object]] = [
            contextvars.copy_context,
            functools.partial(native.raw_bytes, decimal.getcontext()),
        ]
        # An older NumPy keeps these in no context variable. Its usual getters are too slow.
        version = getattr(numpy := sys.modules.get("numpy"), "__version__", "9")
        if numpy and version < "2":
            probes.append(map(tuple, iter(numpy.geterrobj, None)).__next__)
        if numpy and version < "2.1":
            probes.append(numpy.set_printoptions.__globals__["_format_options"].copy)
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


class PoolStateReader(OwnDaemonStateReader):
    """For a daemon that this process starts now, to stand in for a process pool."""

    def __init__(self, *, uses_workers_script: bool) -> None:
        import multiprocessing

        super().__init__(jobs_outlast_it=False)
        script = ImportedScript.find()
        self.script = script if uses_workers_script else None
        authkey = multiprocessing.current_process().authkey.hex()
        source = script.for_workers if script else None
        self._pool = Pool(tuple(sys.argv), authkey, source, os.getpid(), not uses_workers_script)

    def _read_process(self) -> Process:
        pool = self._pool._replace(reloads=IMPORTS.reloads) if IMPORTS.reloads else self._pool
        return super()._read_process()._replace(path=tuple(map(str, sys.path)), pool=pool)


def _working_directory() -> tuple[str, int]:
    """Its path, which is empty if it has been removed; and its inode."""
    try:
        return os.getcwd(), os.stat(".").st_ino
    except (FileNotFoundError, PermissionError):
        return "", 0
