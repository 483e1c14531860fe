"""sys.stdout and sys.stderr, sending each job's text to its own log."""

import io
import os
from collections.abc import Callable
from typing import Any

Log = Callable[[bytes], bool]
"""Returns False, having done nothing, outside a job."""


class JobBytes(io.RawIOBase):
    """Outside a job it writes to the descriptor, which leads to the daemon's log."""

    def __init__(self, descriptor: int, log: Log) -> None:
        self._descriptor = descriptor
        self._log = log

    def write(self, data: Any, /) -> int:
        text = bytes(data)
        if not self._log(text):
            return os.write(self._descriptor, text)
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        """Stays open: other jobs use it too."""


class JobText(io.TextIOBase):
    """Unlike io.TextIOWrapper it holds no text, which the next job's write could carry off."""

    encoding = "utf-8"
    errors = "backslashreplace"

    def __init__(self, descriptor: int, name: str, log: Log) -> None:
        self.buffer = JobBytes(descriptor, log)
        self.name = name

    def write(self, text: str, /) -> int:
        self.buffer.write(str.encode(text, self.encoding, self.errors))
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.buffer.fileno()

    def reconfigure(self, **settings: object) -> None:
        """Scripts ask for line buffering or UTF-8, and have both."""

    def close(self) -> None:
        """Stays open: other jobs use it too."""
