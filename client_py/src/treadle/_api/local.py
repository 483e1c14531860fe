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
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal

from treadle._backends.options import JobOptions
from treadle._backends.placement import THREADS, can_be_worker
from treadle._bundles.client_state import (
    OwnDaemonStateReader,
    PoolStateReader,
    environment_for_jobs,
)
from treadle._errors import TreadleError
from treadle._files.sources import StrPath
from treadle._version import __version__

from .client import Client
from .connecting import connect

_MAX_SOCKET_PATH = 107
# A pool's processes keep what their initializer has made, and may take their time to exit.
_POOL_FLAGS = {"recycle_size": "1024T", "engine_idle": 10**7, "bystander_grace": 60}
# By the word that follows a line's date and time.
_LEVELS = {"debug": logging.DEBUG, "warning": logging.WARNING, "error": logging.ERROR}
_log = logging.getLogger("treadle.daemon")


def local(
    workers: int | None = None,
    data_dir: StrPath | None = None,
    *,
    include: StrPath | Iterable[StrPath] = (),
    exclude: StrPath | Iterable[StrPath] = (),
    runtime: str | Literal[True] | Mapping[str, StrPath] | None = None,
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
        runtime: As the option, for all its jobs. Or a dict such as `{"mine": PYTHON}`, which gives
            the daemon runtimes by those names.
        **flags: Flags of `treadled`, as in `memory_limit="2G"`.
    """
    is_option = runtime is True or (isinstance(runtime, str) and "=" not in runtime)
    flags |= {"workers": workers, "runtime": None if is_option else runtime or None}
    state = OwnDaemonStateReader(jobs_outlast_it=bool(data_dir))
    client = _start(data_dir, include, exclude, flags, state)
    return _with_runtime(client, runtime) if is_option else client


def stand_in(
    workers: int | None, runtime: StrPath | bool | None, flags: dict[str, Any], *, by_name: bool
) -> Client:
    """The client of a daemon that takes the place of a process pool.

    With `by_name`, a script's functions are those that the workers get by importing it.
    """
    if runtime is None and flags.keys() & {"python", "gil"}:  # Those are about the threads.
        runtime = THREADS
    if runtime is False or runtime == THREADS or (runtime is None and not can_be_worker()):
        return local(workers, runtime=THREADS, **flags)
    if runtime is not None and runtime is not True:
        named = runtime if isinstance(runtime, Mapping) else {"pool": runtime}
        return _with_runtime(local(workers, runtime=named, **flags), next(iter(named)))
    with contextlib.ExitStack() as descriptors:
        output = [_copy_of(each) for each in (1, 2)]
        for each in output:
            descriptors.callback(os.close, each)
        flags = {**_POOL_FLAGS, **flags, "workers": workers, "pool_output": "{},{}".format(*output)}
        places = flags.pop("data_dir", None), flags.pop("include", ()), flags.pop("exclude", ())
        state = PoolStateReader(uses_workers_script=by_name)
        return _with_runtime(_start(*places, flags, state, output), True)


def _with_runtime(client: Client, runtime: Any) -> Client:
    """It takes the place of `client`."""
    options = JobOptions(runtime=runtime)
    return Client(client._server, options, client._resources.pop_all(), client._unfinished)


def _copy_of(descriptor: int) -> int:
    import fcntl  # Windows has none.

    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    except OSError:  # It has been closed.
        return os.open(os.devnull, os.O_WRONLY)


def _start(
    data_dir: StrPath | None,
    include: StrPath | Iterable[StrPath],
    exclude: StrPath | Iterable[StrPath],
    flags: dict[str, object],
    state: OwnDaemonStateReader,
    descriptors: Sequence[int] = (),
) -> Client:
    program, daemon = find_server(), _DaemonProcess()
    try:
        address = daemon.start(program, data_dir, flags, descriptors)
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

    def start(
        self,
        program: str,
        data_dir: StrPath | None,
        flags: dict[str, object],
        descriptors: Sequence[int],
    ) -> str:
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
            pass_fds=descriptors,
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
