"""Real daemons to start and kill."""

import os
import queue
import signal
import subprocess
import threading

import psutil
import pytest

import treadle
from tests.harness.programs import run
from tests.harness.waiting import PATIENCE

# With this flag a job ends only if it has stopped, and never because its engine is killed.
NEVER_KILLS = "--stop-grace=3600"
IS_LOCAL = os.environ.get("TREADLE_TRANSPORT", "local") == "local"
needs_lane = pytest.mark.skipif(not IS_LOCAL, reason="gRPC has no lane")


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


def refusal(*flags, prefix=(), **options):
    """The one line with which treadled fails."""
    done = run(*prefix, "treadled", *flags, **options)
    assert done.returncode != 0
    assert done.stderr.count("\n") == 1, done.stderr
    return done.stderr
