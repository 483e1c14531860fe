"""Presents an input file to the engine's line reader as a range of UTF-8."""

import codecs
import os
import stat

# Undecodable input becomes bytes that are not UTF-8 either, so it fails as its line is read.
_MARK_ERRORS = "treadle-mark"
codecs.register_error(_MARK_ERRORS, lambda error: ("\udfff", error.end))


class TextFile:
    """The text is in the file at `path`, from `start` to `end`, for as long as this lives."""

    def __init__(
        self,
        name: bytes,
        path: bytes,
        encoding: str,
        scratch: bytes,
        expected: tuple[int, int] | None,
    ) -> None:
        """`expected` is the size and modification time that the file must still have."""
        self._name = os.fsdecode(name)
        self._encoding = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        status = os.stat(os.fsdecode(path))
        if not stat.S_ISREG(status.st_mode):
            raise OSError(f"{self._name} is not a regular file")
        if expected not in (None, (status.st_size, status.st_mtime_ns)):
            raise OSError(
                f"{self._name} has changed since the job was submitted, so the job cannot resume"
            )
        self.path = path if self._encoding == "utf-8" else self._transcode(path, scratch)
        with open(self.path, "rb", buffering=0) as file:
            head = file.read(3)
            self.start = 3 if head == codecs.BOM_UTF8 else 0
            self.end = os.fstat(file.fileno()).st_size
        if head and not self.end:
            raise OSError(f"{self._name} does not tell its size, so it cannot be read in parallel")

    def _transcode(self, path: bytes, scratch: bytes) -> bytes:
        import shutil
        import tempfile

        os.makedirs(scratch, exist_ok=True)
        self._copy = tempfile.NamedTemporaryFile(  # noqa: SIM115
            "w",
            encoding="utf-8",
            errors="surrogatepass",
            newline="",
            dir=os.fsdecode(scratch),
            delete_on_close=False,
        )
        with open(path, encoding=self._encoding, errors=_MARK_ERRORS, newline="") as source:
            try:
                shutil.copyfileobj(source, self._copy)
            except UnicodeError as error:
                raise UnicodeError(f"{self._name}, line 1: {error}") from None
        self._copy.file.close()
        return os.fsencode(self._copy.name)

    def locate(self, error: UnicodeDecodeError, line: int) -> UnicodeDecodeError:
        """The error for a line that is not valid text."""
        reason = f"{self._name}, line {line}, is not {self._encoding}; pass its encoding="
        # A range of several bytes keeps Python from quoting one of the copy's.
        end = error.end if self._encoding == "utf-8" else error.start + 2
        return UnicodeDecodeError(self._encoding, error.object, error.start, end, reason)
