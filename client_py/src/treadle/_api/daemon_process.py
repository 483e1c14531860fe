"""Starts and stops a daemon of this process's own."""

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
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from treadle._bundles.environment import environment_for_jobs
from treadle._errors import TreadleError
from treadle._typing import StrPath
from treadle._version import __version__

_MAX_SOCKET_PATH = 107
# By the word that follows a line's date and time.
_LEVELS = {"debug": logging.DEBUG, "warning": logging.WARNING, "error": logging.ERROR}
_log = logging.getLogger("treadle.daemon")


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


class DaemonProcess:
    def __init__(
        self, data_dir: StrPath | None, flags: dict[str, object], descriptors: Sequence[int] = ()
    ) -> None:
        """Starts it, and does not wait for it."""
        program = find_server()
        self.keeps_jobs = bool(data_dir)
        self.dashboard: str | None = None
        self.before_stop: Callable[[], None] = lambda: None
        self._owner = os.getpid()
        self._folder = Path(tempfile.mkdtemp(prefix="treadle-"))
        try:
            # In a session of its own, Ctrl-C at the terminal does not reach it.
            self._process = subprocess.Popen(
                [program, *self._arguments(data_dir, flags)],
                env=environment_for_jobs(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="surrogateescape",
                start_new_session=True,
                pass_fds=descriptors,
            )
        except BaseException:
            self._folder.rmdir()
            raise
        atexit.register(self.stop)
        self._last_lines: deque[str] = deque(maxlen=20)
        log = self._process.stderr, self._last_lines
        self._relay = threading.Thread(target=_relay, args=log, daemon=True)
        self._relay.start()

    def _arguments(self, data_dir: StrPath | None, flags: dict[str, object]) -> list[str]:
        data = Path(data_dir or self._folder).expanduser().absolute()
        arguments = [f"--data-dir={data}", f"--owner-pid={self._owner}"]
        arguments += _as_arguments({"drain_grace": 0, **flags})
        too_long = len(os.fsencode(data / "treadle.sock")) > _MAX_SOCKET_PATH
        if too_long and not any(each.startswith("--listen=unix:") for each in arguments):
            arguments.append(f"--listen=unix:{self._folder / 'treadle.sock'}")
        return arguments

    def await_address(self) -> str:
        """That of its unix socket."""
        with self._process.stdout or contextlib.nullcontext(()) as announcements:
            for line in announcements:
                if line.startswith("dashboard at "):
                    self.dashboard = line.split()[-1]
                if line.startswith("listening on unix:"):
                    return line.removeprefix("listening on ").removesuffix("\n")
        self._relay.join()
        raise TreadleError("\n".join(self._last_lines) or "treadled ended without a word")

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    @contextlib.contextmanager
    def stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return
        atexit.unregister(self.stop)
        try:
            self.before_stop()
        finally:
            self._process.terminate()
            self._process.wait()
            if self._process.stdout is not None:
                self._process.stdout.close()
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
