"""Sends all that a process writes to its standard output and error down a stream, in order.

A value is the descriptor's number, as one byte, and then what was written. One for descriptor 0
asks for input.
"""

import builtins
import contextlib
import contextvars
import functools
import io
import os
import select
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from treadle._worker.streams import Ticket
from treadle._worker.streams.connection import StreamConnection
from treadle._worker.streams.window import Window

_PIECE = 64 << 10
_PIPE_PIECES = 16  # As much as the largest pipe holds.


class Output:
    """Python's writes are in the daemon's hands when they return, so they outlive a crash. Those of
    C and of subprocesses come through pipes. Thread-safe."""

    def __init__(self, ticket: Ticket) -> None:
        self._connection = StreamConnection(ticket.stream_id)
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._window = Window(ticket.capacity)
        self._is_open = True
        self._is_sending = False
        # From each one's reading end, to the descriptor that it serves.
        self._pipes: dict[int, int] = {}
        self._ready = select.poll()

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Afterwards, Python's writes go to the job's log again."""
        for descriptor in (1, 2):
            reading, writing = os.pipe()
            os.dup2(writing, descriptor)
            os.close(writing)
            self._pipes[reading] = descriptor
            self._ready.register(reading, select.POLLIN)
        logs = sys.stdout, sys.stderr
        # The engine's own class gives each worker its streams, but a script has the whole process.
        sys.__class__ = types.ModuleType
        ours = [self._text_file(number, log) for number, log in enumerate(logs, 1)]
        vars(sys).update(
            zip(("stdout", "stderr", "__stdout__", "__stderr__"), ours * 2, strict=True)
        )
        builtins.print = _printing_whole(print, ours)
        watcher = threading.Thread(target=self._watch_pipes, name="treadle-output", daemon=True)
        # Outside the job, since one that has a thread is never found to be deadlocked.
        contextvars.Context().run(watcher.start)
        try:
            yield
        finally:
            sys.stdout, sys.stderr = logs
            with self._lock:
                self._drain_pipes()
                self._is_open = False
                self._connection.leave()
                while self._connection.hear() is not None:
                    pass

    def _text_file(self, descriptor: int, log: Any) -> io.TextIOWrapper:
        """It has no buffer, whose lock a routine would hold while it is parked."""
        raw = _Raw(self, descriptor, log)
        return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)

    def write(self, descriptor: int, data: bytes) -> bool:
        """Returns False, having done nothing, once it is over."""
        if os.getpid() != self._pid:
            return _write_whole(descriptor, data)
        with self._lock:
            # A finalizer may print in the middle of another write.
            if not self._is_open or self._is_sending:
                return False
            self._drain_pipes()
            for at in range(0, len(data), _PIECE):
                self._send(descriptor, data[at : at + _PIECE])
            return True

    def _watch_pipes(self) -> None:
        poll = select.poll()
        for pipe in self._pipes:
            poll.register(pipe, select.POLLIN)
        while self._pipes:
            for pipe, _ in poll.poll():
                with self._lock:
                    if not self._is_open:
                        return
                    self._drain_pipes()
                    if pipe not in self._pipes:
                        poll.unregister(pipe)

    def _drain_pipes(self) -> None:
        """Of what was in them before; a subprocess may never stop writing."""
        for _ in range(_PIPE_PIECES):
            if not (ready := self._ready.poll(0)):
                return
            for pipe, _ in ready:
                if data := os.read(pipe, _PIECE):
                    self._send(self._pipes[pipe], data)
                else:
                    self._ready.unregister(pipe)
                    del self._pipes[pipe]

    def _send(self, descriptor: int, data: bytes) -> None:
        self._is_sending = True
        try:
            while not self._window.has_room:
                response = self._connection.hear()
                if response is None or response.left:
                    self._is_open = False
                    return
                self._window.release(response.news.taken)
            value = bytes([descriptor]) + data
            self._window.add(value)
            self._connection.send(value)
        finally:
            self._is_sending = False


class _Raw(io.RawIOBase):
    def __init__(self, output: Output, descriptor: int, log: Any) -> None:
        self.name = log.name
        self._output = output
        self._descriptor = descriptor
        self._log = log

    def write(self, data: Any, /) -> int:
        whole = bytes(data)
        if not self._output.write(self._descriptor, whole):
            self._log.buffer.write(whole)
        return len(whole)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor


def _printing_whole(original: Callable[..., None], files: Sequence[object]) -> Callable[..., None]:
    """The built-in print writes each part by itself. On these files a write may park its routine,
    which would mix the lines of any two that print."""

    @functools.wraps(original)
    def print_whole(*values: object, file: Any = None, **options: Any) -> None:
        target = sys.stdout if file is None else file
        if not any(target is each for each in files):
            return original(*values, file=file, **options)
        original(*values, file=(text := io.StringIO()), **options)
        target.write(text.getvalue())

    return print_whole


def _write_whole(descriptor: int, data: bytes) -> bool:
    while data:
        data = data[os.write(descriptor, data) :]
    return True
