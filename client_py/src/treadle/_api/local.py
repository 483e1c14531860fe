"""A daemon of one's own."""

import atexit
import contextlib
import importlib.util
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from treadle._bundles.client_state import OwnDaemonStateReader, environment_for_jobs
from treadle._errors import TreadleError
from treadle._files.sources import StrPath
from treadle._version import __version__

from .client import Client
from .connecting import connect

_MAX_SOCKET_PATH = 107
# By the word that follows a line's date and time.
_LEVELS = {"debug": logging.DEBUG, "warning": logging.WARNING, "error": logging.ERROR}
_log = logging.getLogger("treadle.daemon")


def local(
    workers: int | None = None,
    data_dir: StrPath | None = None,
    *,
    include: StrPath | Iterable[StrPath] = (),
    exclude: StrPath | Iterable[StrPath] = (),
    **flags: object,
) -> Client:
    """Starts a daemon and returns its client. Closing that, or exiting, stops the daemon.

    A `with` block that ends normally first waits for the jobs that would end with the daemon. A
    warning counts any that are dropped. The daemon's log goes to the logger "treadle.daemon".

    Args:
        workers: How many workers it has. By default, one for each core.
        data_dir: A folder that keeps its durable jobs, which go on when it is next started there.
            By default they are kept in a temporary folder, and end with the daemon.
        include: As for `connect`.
        exclude: As for `connect`.
        **flags: Flags of `treadled`, as in `memory_limit="2G"` or `runtime={"mine": PYTHON}`.
    """
    program = find_server()
    daemon, state = _DaemonProcess(), OwnDaemonStateReader(jobs_outlast_it=bool(data_dir))
    try:
        address = daemon.start(program, data_dir, {"workers": workers, **flags})
        client = connect(address, include=include, exclude=exclude)
    except BaseException:
        daemon.stop()
        raise
    client._server.state = state
    client._server.dashboard = daemon.dashboard
    client._connection.gone_for_good = daemon.has_ended
    if (unfinished := client._unfinished) is not None:
        unfinished.waits, unfinished.has_all_jobs = True, not data_dir
        daemon.before_stop = unfinished.warn
    client._resources.callback(daemon.stop)
    return client


def find_server() -> str:
    """This Python's own treadle-server package comes first, and then PATH."""
    if sys.platform != "linux":
        raise TreadleError(
            "Treadle's server runs only on Linux. Start its container (see docs/guides/deploy.md), "
            "and use treadle.connect()"
        )
    if importlib.util.find_spec("treadle_server"):
        return str(importlib.import_module("treadle_server").TREADLED)
    if program := shutil.which("treadled"):
        return program
    raise TreadleError(
        f"Treadle's server is not installed. Run `{sys.executable} -m pip install` on its wheel, "
        f"treadle_server-{__version__}-*.whl, which `make package` builds; or on "
        '"git+URL#subdirectory=deploy/server", with the URL of its repository. '
        "Or put treadled on PATH: in a checkout, `scripts/with-env python` does so"
    )


class _DaemonProcess:
    def __init__(self) -> None:
        self._owner = os.getpid()
        self._folder = Path(tempfile.mkdtemp(prefix="treadle-"))
        self._process: subprocess.Popen[str] | None = None
        self.dashboard: str | None = None
        self.before_stop: Callable[[], None] = lambda: None
        atexit.register(self.stop)

    def start(self, program: str, data_dir: StrPath | None, flags: dict[str, object]) -> str:
        """Returns its unix socket's address."""
        data = Path(data_dir or self._folder).expanduser().absolute()
        command = [program, f"--data-dir={data}", f"--owner-pid={self._owner}"]
        command += _as_arguments({"drain_grace": 0, **flags})
        too_long = len(os.fsencode(data / "treadle.sock")) > _MAX_SOCKET_PATH
        if too_long and not any(each.startswith("--listen=unix:") for each in command):
            command.append(f"--listen=unix:{self._folder / 'treadle.sock'}")

        # In a session of its own, Ctrl-C at the terminal does not reach it.
        self._process = process = subprocess.Popen(
            command,
            env=environment_for_jobs(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="surrogateescape",
            start_new_session=True,
        )
        last_lines: deque[str] = deque(maxlen=20)
        relay = threading.Thread(target=_relay, args=(process.stderr, last_lines), daemon=True)
        relay.start()
        with process.stdout or contextlib.nullcontext(()) as announcements:
            for line in announcements:
                if line.startswith("dashboard at "):
                    self.dashboard = line.split()[-1]
                if line.startswith("listening on unix:"):
                    return line.removeprefix("listening on ").removesuffix("\n")
        relay.join()
        raise TreadleError("\n".join(last_lines) or "treadled ended without a word")

    def has_ended(self) -> bool:
        return self._process is None or self._process.poll() is not None

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return
        atexit.unregister(self.stop)
        try:
            self.before_stop()
        finally:
            if self._process is not None:
                self._process.terminate()
                self._process.wait()
            shutil.rmtree(self._folder, ignore_errors=True)


def _relay(log: IO[str], last_lines: deque[str]) -> None:
    with log:
        for line in log:
            level = _LEVELS.get("".join(line.split(maxsplit=3)[2:3]), logging.INFO)
            last_lines.append(line.rstrip())
            _log.log(level, "%s", line.rstrip())


def _as_arguments(flags: dict[str, object]) -> Iterator[str]:
    for name, value in flags.items():
        if isinstance(value, Mapping):
            value = [f"{key}={each}" for key, each in value.items()]
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is not None:
                text = ("on" if each else "off") if isinstance(each, bool) else each
                yield f"--{name.replace('_', '-')}={text}"
