"""Decides where a job runs, before any of its code does."""

import functools
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple

from treadle._bundles import modules
from treadle._bundles.bundler import Bundler
from treadle._bundles.loaded import IMPORTS
from treadle._bundles.versions import VersionCheck
from treadle._pickling import PYTHON_VERSION
from treadle._status import DEFAULT_REASON
from treadle.v1 import job_pb2
from treadle.v1.service_pb2 import Environment, GetServerInfoResponse

from .runtimes import CLIENT, THREADS, can_be_worker, own_command

ASKED_REASON = "the job asks for it"

_NEED_THREADS = ("treadle.routines", "treadle.asyncio")
# The server brings these, built for its threads.
_KNOWN_FREE_THREADED = ("numpy", "pyarrow")
_PROBE = """
import sys
_, name, *sys.path = sys.argv
__import__(name)
sys.exit(2 * sys._is_gil_enabled())
"""
_PROBE_SECONDS = 120
_KEPT_DECISIONS = 256


class Placement(NamedTuple):
    runtime: str = THREADS
    reason: str = ""
    """Empty where the daemon has the words: for the default, and for an option's processes."""

    def explain(self) -> str:
        return self.reason or (DEFAULT_REASON if self.runtime == THREADS else ASKED_REASON)

    def write(self, options: job_pb2.JobOptions) -> None:
        options.runtime = "" if self.runtime == THREADS else self.runtime
        options.runtime_reason = self.reason
        if self.runtime == CLIENT:
            options.python.CopyFrom(_own_python())
        else:
            options.ClearField("python")


@functools.cache
def _own_python() -> job_pb2.ClientPython:
    executable, *flags = own_command()
    return job_pb2.ClientPython(executable=os.fsencode(executable), flags=flags)


@functools.cache
def own_environment() -> Environment:
    return Environment(
        runtime=CLIENT,
        python_version=PYTHON_VERSION,
        machine=os.uname().machine,
        extension_suffixes=EXTENSION_SUFFIXES,
    )


class Placer:
    """One client's, for the jobs that name no runtime. Thread-safe."""

    def __init__(self, bundler: Bundler, versions: VersionCheck) -> None:
        self._bundler = bundler
        self._versions = versions
        self._lock = threading.Lock()
        self._decisions: dict[object, tuple[Placement, list[str]]] = {}
        """Each with the needed modules that did not exist, and may yet be written."""
        self._obstacles: dict[str, str] = {}  # By top-level module.

    def place(
        self, needed: Iterable[str], info: GetServerInfoResponse, *, follows_source: bool = False
    ) -> Placement:
        """`needed` are the modules that a job's pickles name, and that its functions import. With
        `follows_source`, its items come from a job in a client's Python."""
        if not (info.allows_client_python and can_be_worker()):
            return Placement()
        if follows_source and not any(name.startswith(_NEED_THREADS) for name in needed):
            return Placement(CLIENT, "its items come from a job in the client's Python")
        key = names, _ = frozenset(needed), IMPORTS.total
        if (known := self._decisions.get(key)) and not any(map(modules.find, known[1])):
            return known[0]
        with self._lock:
            decision = self._decide(names, info)
            if len(self._decisions) == _KEPT_DECISIONS:
                self._decisions.clear()
            missing = [it.partition(".")[0] for it in names if not self._bundler.has_found([it])]
            self._decisions[key] = decision, missing
        return decision

    def _decide(self, needed: frozenset[str], info: GetServerInfoResponse) -> Placement:
        threads = info.environments[0]
        reach = self._bundler.reach(needed, threads, info.max_bundle_bytes)
        obstacles = (self._obstacle_in(name, threads, info.gil) for name in sorted(reach.installed))
        if reach.foreign_binary:
            obstacle = f"{reach.foreign_binary} is compiled for the client's Python"
        elif not (obstacle := next(filter(None, obstacles), "")):
            return Placement()
        if any(name.startswith(_NEED_THREADS) for name in needed | reach.of_treadle):
            return Placement(THREADS, f"it uses routines or treadle.asyncio, although {obstacle}")
        return Placement(CLIENT, obstacle)

    def _obstacle_in(self, name: str, threads: Environment, has_gil: bool) -> str:
        """What keeps a job that imports it off the threads; or nothing."""
        if name not in self._obstacles:
            self._obstacles[name] = self._find_obstacle(name, threads, has_gil)
        return self._obstacles[name]

    def _find_obstacle(self, name: str, threads: Environment, has_gil: bool) -> str:
        is_standard = name in sys.stdlib_module_names
        if name not in threads.modules:
            # Each version has its own private modules, which no pickle of ours names.
            return (
                "" if is_standard and name.startswith("_") else f"the threads' Python lacks {name}"
            )
        if is_standard:
            return ""
        if found := self._versions.difference(name, threads):
            return f"{found.name} is {found.ours} here, but {found.theirs} on the threads"
        if has_gil or name in _KNOWN_FREE_THREADED or modules.find(name) is None:
            return ""
        return _probe(name, threads)


def _probe(name: str, threads: Environment) -> str:
    """Imports it in a process of the threads' Python."""
    command = [
        threads.executable,
        b"-I",
        b"-c",
        os.fsencode(_PROBE),
        os.fsencode(name),
        *threads.path,
    ]
    try:
        ended = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""  # That Python is out of this process's reach, so the job will have to tell.
    if ended.returncode == 2:
        return f"{name} needs the GIL"
    return f"the threads' Python cannot import {name}" if ended.returncode else ""
