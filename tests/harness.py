"""Real daemons to start and kill, and ways to wait for what their jobs do."""

import ctypes
import json
import os
import queue
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import psutil
import pytest

import treadle

ROOT = Path(__file__).parent.parent
BUILD = Path(shutil.which("treadled")).parent.parent
PATIENCE = 60
# With this flag a job ends only if it has stopped, and never because its engine is killed.
NEVER_KILLS = "--stop-grace=3600"
PIDFD_OPEN = 434  # The system call, which this build of Python does not offer.
# A command's prefix, so that files' modes bind root too.
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []


class Daemon:
    """A treadled whose folder and flags stay the same across restarts."""

    def __init__(self, folder, *flags, program="treadled", env=None, prefix=()):
        self.folder = folder
        self.command = [*prefix, program, f"--data-dir={folder}", *flags]
        self.env = {**os.environ, "TREADLE_WORKERS": "2", "TREADLE_DRAIN_GRACE": "0", **(env or {})}
        self.process = None
        self.log = []
        self._unread = queue.SimpleQueue()

    def start(self):
        self.process = subprocess.Popen(
            self.command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=self.env
        )
        self._reader = threading.Thread(target=self._read_log, args=(self.process.stderr,))
        self._reader.start()
        with self.process.stdout as announcements:
            for line in announcements:
                if line.startswith("dashboard at "):
                    self.dashboard = line.split()[-1]
                    continue
                address = line.removeprefix("listening on ").strip()
                if address.startswith("unix:"):
                    self.address = address
                    return self
                self.tcp_address = address
        self.wait()
        raise RuntimeError("".join(self.log))

    def _read_log(self, stream):
        with stream:
            for line in stream:
                self.log.append(line)
                self._unread.put(line)

    def await_log(self, text):
        while text not in (line := self._unread.get(timeout=PATIENCE)):
            pass
        return line

    def connect(self, **options):
        return treadle.connect(self.address, **options)

    def engines(self):
        return sorted(psutil.Process(self.process.pid).children(), key=lambda it: it.pid)

    def wait(self):
        status = self.process.wait(PATIENCE)
        self._reader.join()
        return status

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.wait()

    def freeze(self):
        """Its threads go on for a moment after the signal, so this waits for the last of them."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def kill(self):
        self.stop(signal.SIGKILL)


class Door:
    """A job's side of a Gate. It can be pickled."""

    def __init__(self, address):
        self.address = address

    def ring(self, note=None):
        """Tells the test that the job is here."""
        self._call(note).close()

    def wait(self, note=None):
        """The same, and then blocks, beyond the reach of any interrupt, until it is let through."""
        with self._call(note) as connection:
            connection.recv(1)

    def _call(self, note):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self.address)
        connection.sendall(json.dumps([os.getpid(), note]).encode() + b"\n")
        return connection


class Visitor:
    def __init__(self, connection):
        self._connection = connection
        with connection.makefile() as lines:
            self.pid, self.note = json.loads(lines.readline())

    def release(self):
        self._connection.close()


class Gate:
    """Where a test meets its jobs."""

    def __init__(self, path):
        self.door = Door(str(path))
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=512)
        self._listener.settimeout(PATIENCE)
        self._visitors = []

    def next(self):
        self._visitors.append(Visitor(self._listener.accept()[0]))
        return self._visitors[-1]

    def is_empty(self):
        return not select.select([self._listener], [], [], 0)[0]

    def close(self):
        self._listener.close()
        for visitor in self._visitors:
            visitor.release()


def ends(pid, within=PATIENCE):
    """Whether the process has ended, or does so in time."""
    descriptor = ctypes.CDLL(None).syscall(PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        return not psutil.pid_exists(pid)
    try:
        return bool(select.select([descriptor], [], [], within)[0])
    finally:
        os.close(descriptor)


def run(*command, timeout=PATIENCE, **options):
    command = list(map(str, command))
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def refusal(*flags, prefix=(), **options):
    """The one line with which treadled fails."""
    done = run(*prefix, "treadled", *flags, **options)
    assert done.returncode != 0
    assert done.stderr.count("\n") == 1, done.stderr
    return done.stderr


needs_namespaces = pytest.mark.skipif(
    run("unshare", "--map-root-user", "--mount", "--net", "true").returncode != 0,
    reason="this system allows no namespaces",
)


def inside_mount(*mount):
    """A command's prefix, so that it alone sees what these arguments of mount(8) do."""
    script = f'mount {shlex.join(map(str, mount))} && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


class Script(subprocess.Popen):
    def __exit__(self, kind, *rest):
        if kind is not None:  # Or a failed test would wait for it.
            self.kill()
        super().__exit__(kind, *rest)


def python(source, *arguments, **options):
    """Starts a script whose output the test reads."""
    command = [sys.executable, "-u", "-c", source, *map(str, arguments)]
    return Script(command, stdout=subprocess.PIPE, text=True, **options)


def spin():
    while True:
        pass


def workers_are_free(client, gate):
    """Whether each worker can hold a job at the same time."""
    jobs = [client.submit(gate.door.wait) for _ in range(client.workers)]
    for visitor in [gate.next() for _ in jobs]:
        visitor.release()
    return all(job.result() is None for job in jobs)


def older_python(version):
    """It has the client, NumPy and an IPython kernel. `make test` sets it up."""
    return str(ROOT / ".envs" / f"py{version}" / "bin" / "python")


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            text if isinstance(text, bytes) else textwrap.dedent(text).encode()
        )


IS_LOCAL = os.environ.get("TREADLE_TRANSPORT", "local") == "local"
needs_lane = pytest.mark.skipif(not IS_LOCAL, reason="gRPC has no lane")


def eventually(holds):
    """For what the daemon does on a timer, and announces to nobody."""
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def on_a_small_disk(start, folder, size):
    """Starts the test's first daemon. Also gives the path of a file that can fill its disk."""
    import pytest  # Jobs import this module too.

    unshare = ["unshare", "--map-root-user", "--mount"]
    if run(*unshare, "true").returncode != 0:
        pytest.skip("this system allows no mount namespaces")
    data = shlex.quote(str(folder / "data0"))
    mount = f'mkdir {data} && mount -t tmpfs -o size={size} none {data} && exec "$@"'
    daemon = start(f"--listen=unix:{folder}/socket", prefix=[*unshare, "sh", "-c", mount, "sh"])
    return daemon, Path(f"/proc/{daemon.process.pid}/root{daemon.folder}/ballast")
