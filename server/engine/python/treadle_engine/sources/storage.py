"""Where a file's bytes are: in the user's file, or in a copy that had to be made from it."""

import contextlib
import io
import os
import stat
import zlib
from collections.abc import Iterator
from typing import Any

from _treadle_engine import Scope, ScratchFile, ZstdReader, zstd_compress
from treadle._worker import file_ends


class Original:
    """It may grow while it is read, as a log does, but not be replaced or rewritten."""

    def __init__(
        self,
        name: bytes,
        path: bytes,
        submitted: tuple[int, int],
        ends_checksum: int | None,
        depth: int | None,
    ) -> None:
        """`submitted` is the size and time that the client saw. See treadle.v1.File."""
        self.name = os.fsdecode(name)
        self.depth = depth
        self._submitted_ends = ends_checksum
        self.submitted = submitted
        self._is_upload = name != path  # The daemon may change such a file's times.
        self._path = os.fsdecode(path) if self._is_upload else self.name
        self._status = os.stat(self._path)
        self.size = self._status.st_size
        self.state = submitted if self._is_upload else (self.size, self._status.st_mtime_ns)
        if not stat.S_ISREG(self._status.st_mode):
            raise OSError(f"{self.name} is not a regular file")
        self._ends: int | None = None

    def has_only_grown(self) -> bool:
        """Since the job was submitted."""
        size, _ = self.submitted
        with self.opened() as descriptor:
            return size < self.size and self._submitted_ends == file_ends.checksum(descriptor, size)

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        """A descriptor. A change to the file takes the place of any error that it has caused."""
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            self._note_ends(descriptor)
            yield descriptor
        finally:
            self._close(descriptor)

    def read(self, start: int, end: int) -> bytes:
        # For a small file, `opened` would cost more than the reading.
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            data = os.pread(descriptor, end - start, start)
            self._note_ends(descriptor, b"" if start else data)
            return data
        finally:
            self._close(descriptor)

    def _note_ends(self, descriptor: int, head: bytes = b"") -> None:
        if self._ends is None and not self._is_upload:
            self._ends = self._hash_ends(descriptor, head)

    def _close(self, descriptor: int) -> None:
        try:
            if not (self._is_upload or self._is_intact(descriptor)):
                raise self.changed()
        finally:
            os.close(descriptor)

    def _is_intact(self, descriptor: int) -> bool:
        now = os.fstat(descriptor)
        if not os.path.samestat(now, self._status):
            return False
        if now.st_size > self.size:
            return self._hash_ends(descriptor) == self._ends
        return (now.st_size, now.st_mtime_ns) == self.state

    def _hash_ends(self, descriptor: int, head: bytes = b"") -> int:
        """They tell a file that has been added to from one that has been written anew."""
        size = min(file_ends.END_BYTES, self.size)
        if len(head) >= self.size:
            return zlib.crc32(head[self.size - size : self.size], zlib.crc32(head[:size]))
        first = zlib.crc32(os.pread(descriptor, size, 0))
        return zlib.crc32(os.pread(descriptor, size, self.size - size), first)

    def changed(self) -> OSError:
        return OSError(f"{self.name} changed while the job was reading it")


class _Staged:
    """The copies that one process has made for a job, as any of the job's processes reads them."""

    def __init__(self, path: str) -> None:
        self._path = path

    def get(self, place: tuple[int, int, bool], start: int, end: int) -> bytes:
        offset, size, packed = place
        if not packed:
            return self._read(offset + start, max(min(end, size) - start, 0))
        return ZstdReader(io.BytesIO(self._read(offset, size))).read(end)[start:]

    def _read(self, offset: int, size: int) -> bytes:
        with open(self._path, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Staged, (self._path,)


class Staging(_Staged):
    """One job's copies, in one file, which counts towards the store's limit."""

    # Up to here they are likely to stay in the page cache. The rest is worth compressing.
    PLAIN_BYTES = 1 << 30

    def __init__(self, scope: Scope) -> None:
        self._file = ScratchFile(scope)
        self._packs = False
        super().__init__(self._file.path())

    def put(self, data: bytes) -> tuple[int, int, bool]:
        if packed := self._packs:
            data = zstd_compress(data)
        offset = self._file.append(data)
        if offset + len(data) > self.PLAIN_BYTES:
            self._packs = True
        return offset, len(data), packed

    def close(self) -> None:
        self._file.remove()

    def _read(self, offset: int, size: int) -> bytes:
        return self._file.read(offset, size)


class Copy:
    """Bytes that one worker appends, and then any reads."""

    FRAME = 128 << 10

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._frames: list[tuple[int, int, bool]] = []
        self._rest = b""
        self.size = 0

    def append(self, data: bytes) -> None:
        self.size += len(data)
        data = self._rest + data
        whole = len(data) - len(data) % self.FRAME
        for start in range(0, whole, self.FRAME):
            self._frames.append(self._staging.put(data[start : start + self.FRAME]))
        self._rest = data[whole:]

    def close(self) -> None:
        if self._rest:
            self._frames.append(self._staging.put(self._rest))
            self._rest = b""

    def read(self, start: int, end: int) -> bytes:
        parts = []
        for base in range(start - start % self.FRAME, end, self.FRAME):
            frame = self._frames[base // self.FRAME]
            parts.append(
                self._staging.get(frame, max(start - base, 0), min(end - base, self.FRAME))
            )
        return b"".join(parts)
