"""sys.stdout and sys.stderr, sending each job's text to its own log."""

import io
import os
from collections.abc import Buffer

from .scope import current_scope


class JobBytes(io.RawIOBase):
    """Outside a job it writes to the descriptor, which leads to the daemon's log."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, data: Buffer, /) -> int:
        text = bytes(data)
        scope = current_scope()
        if scope is None or not scope._write(text):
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

    def __init__(self, descriptor: int, name: str) -> None:
        self.buffer = JobBytes(descriptor)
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
