"""An engine's handle on one process of a runtime. Only one worker may use it."""

import contextlib
import os
import select
import signal
import socket
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from treadle_host import launch, worker
from treadle_host.failures import Description, Interrupted

from ..core import processes
from ..core.scope import current_scope

_POLL_MILLISECONDS = 20
# For `finally` blocks and a traceback. It is well within the daemon's default --stop-grace.
_SECONDS_TO_STOP = 0.5


class Failed(Exception):
    """The code in the process raised an exception, or ended the process."""

    def __init__(self, description: Description, *, killed: bool = False) -> None:
        self.description = description
        self.killed = killed
        """By a signal that says nothing of the code."""


class Child:
    def __init__(self, python: str, blobs: str) -> None:
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        self._connection.send(worker.Config(blob_folder=blobs))
        self._crash_output, crash_writer = os.pipe()
        os.set_blocking(self._crash_output, False)
        try:
            self.pid = os.posix_spawnp(
                python,
                [python, str(Path(launch.__file__).parent.parent), launch.WORKER_FLAG],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), launch.SOCKET_FD),
                    (os.POSIX_SPAWN_DUP2, crash_writer, launch.CRASH_OUTPUT_FD),
                ],
            )
        except OSError:
            os.close(self._crash_output)
            raise
        finally:
            theirs.close()
            os.close(crash_writer)
        self._poll = select.poll()
        self._poll.register(self._connection, select.POLLIN)
        self._environment: str | None = None
        self._in_step = True  # No request has been left without its answer.
        self._ended = False

    def environment(self, timeout: float | None = None) -> str:
        """Waits until it has started."""
        if self._environment is None:
            self._in_step = False
            self._environment = self._await_reply(timeout)
        return self._environment

    def is_usable(self) -> bool:
        # Between requests it has nothing to say, but for its end.
        return self._in_step and (self._environment is None or not self._poll.poll(0))

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of its Worker, for the current job."""
        self.environment()
        scope = current_scope()
        job = (scope.id, scope.attempt, scope.index, scope._seed) if scope else ("", 0, None, "")
        self._in_step = False
        try:
            with contextlib.suppress(ConnectionError):  # The wait finds out why.
                self._connection.send((job, method, arguments))
            return self._await_reply(None)
        except Interrupted:
            self._interrupt()
            raise

    def end(self) -> int:
        """Kills it, with all that it has started. Returns its exit code."""
        self._in_step = False
        if self._ended:
            return 0
        self._ended = True
        if process := processes.look_up(self.pid):
            processes.kill_trees([process], orphans_too=False)
        self._connection.close()
        os.close(self._crash_output)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def _await_reply(self, timeout: float | None) -> Any:
        deadline = None if timeout is None else time.monotonic() + timeout
        scope = current_scope()
        told = False
        while deadline is None or time.monotonic() < deadline:
            if not told and scope and self._environment and scope.context.done():
                told = True
                os.kill(self.pid, worker.CANCEL_SIGNAL)
            if not self._poll.poll(_POLL_MILLISECONDS):
                # A process that it has forked may keep the socket open.
                if os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    self._report_end()
                continue
            try:
                kind, value = self._connection.recv()
            except EOFError, OSError:
                self._report_end()
            if kind == worker.LOG:
                if scope:
                    scope._write(value)
                continue
            self._in_step = True
            if kind == worker.FAILURE:
                raise Failed(value)
            return value
        raise TimeoutError(f"it did not answer within {timeout} s")

    def _interrupt(self) -> None:
        """Raises what the code makes of it, if it stops in time. Either way the process ends."""
        try:
            if not self._ended:
                os.kill(self.pid, worker.INTERRUPT_SIGNAL)
                self._await_reply(_SECONDS_TO_STOP)
        except Failed:
            raise
        except Exception:
            pass  # It is late, or the interrupt has cut a message short.
        finally:
            self.end()

    def _report_end(self) -> NoReturn:
        # It closes its socket before it has an exit code, which a kill must not replace.
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while time.monotonic() < deadline:
            if os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                break
            time.sleep(0.001)
        output = b""
        with contextlib.suppress(BlockingIOError):
            output = os.read(self._crash_output, 16_384)
        code = self.end()
        names = {each.value: each.name for each in signal.Signals}
        how = (
            f"exited with status {code}" if code >= 0 else f"was ended by {names.get(-code, -code)}"
        )
        stack = output.decode(errors="replace")
        raise Failed(
            Description("", f"the runtime's process {how}", stack, None, crashed=True),
            killed=-code in (signal.SIGKILL, signal.SIGTERM),
        )
