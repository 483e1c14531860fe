"""Writes a result to a file, batch by batch, while the job is still making it."""

import contextlib
import errno
import importlib
import os
import uuid
from collections.abc import Callable, Generator, Iterator
from typing import IO

from .._sources import StrPath
from .batch import Batch, Outgrown, Rerun, Writer

_WRITERS = {
    ".csv": ("csv", "CsvWriter"),
    ".jsonl": ("jsonl", "JsonWriter"),
    ".ndjson": ("jsonl", "JsonWriter"),
    ".parquet": ("parquet", "ParquetWriter"),
}


class Output:
    def __init__(self, path: StrPath) -> None:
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

    def write(self, read: Callable[[], Generator[Batch, None, None]]) -> None:
        """`read` gives the whole result, each time that it is called."""
        writer = self._writer()
        while True:
            try:
                with self._draft() as file, contextlib.closing(read()) as batches:
                    return writer.write(file, batches)
            except Rerun:
                writer = self._writer()
            except Outgrown:
                with contextlib.suppress(Rerun):
                    for batch in read():
                        writer.make_room(batch)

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
