"""Writes a result to a file, batch by batch, while the job is still making it.

This package needs no connection, protobuf or gRPC, so that it can also run in a worker.
"""

import contextlib
import errno
import importlib
import os
import uuid
from collections.abc import Iterator
from typing import IO

from .batch import Batch, Read, Writer, write_all

_WRITERS = {
    ".csv": ("csv", "CsvWriter"),
    ".jsonl": ("jsonl", "JsonWriter"),
    ".ndjson": ("jsonl", "JsonWriter"),
    ".parquet": ("parquet", "ParquetWriter"),
}


class Output:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises at once for what would otherwise fail only after the job."""
        self.given = path
        self._path = os.path.realpath(os.path.expanduser(path))
        ending = os.path.splitext(path)[1].lower()
        if ending not in _WRITERS:
            raise ValueError(f"the output {os.fspath(path)!r} must end in {', '.join(_WRITERS)}")
        module, name = _WRITERS[ending]
        self._writer: type[Writer] = getattr(importlib.import_module(f".{module}", __name__), name)
        folder = os.path.dirname(self._path)
        if not os.path.isdir(folder):
            raise FileNotFoundError(errno.ENOENT, "The output's folder does not exist", folder)
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, "The output's folder is not writable", folder)
        if os.path.exists(self._path) and not os.path.isfile(self._path):
            raise OSError(f"the output {self._path} exists, and is not a regular file")

    def write(self, read: Read) -> None:
        write_all(read, self._writer, self._write_once)

    def _write_once(self, writer: Writer, batches: Iterator[Batch]) -> None:
        with self._draft() as file:
            writer.write(file, batches)

    @contextlib.contextmanager
    def _draft(self) -> Iterator[IO[bytes]]:
        """It takes the place of the output only if all goes well."""
        draft = os.path.join(os.path.dirname(self._path), f".treadle-{uuid.uuid4().hex}")
        try:
            with open(draft, "xb") as file:
                with contextlib.suppress(FileNotFoundError):
                    os.chmod(draft, os.stat(self._path).st_mode & 0o777)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, self._path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
