"""A text file as UTF-8 that can be read from any place, whatever its compression and encoding."""

import codecs
import contextlib
import functools
import re
from collections.abc import Iterator
from typing import IO, Any

from _treadle_engine import ZstdReader

from .reader import Options
from .storage import Copy, Original, Staging

MAX_LINE = 64 << 20

_BREAK = re.compile(rb"\r\n?|\n")
# Neither can start UTF-8 text, but for the frames that zstd skips, with which pzstd starts.
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", *(b"%c\x2a\x4d\x18" % first for first in range(0x50, 0x60)))
_PACKED = (_GZIP, *_ZSTD)
# What would otherwise pass for text, or for text with a few bad lines.
_NOT_TEXT = {
    "xz": rb"\xfd7zXZ\0",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "lz4": rb"\x04\x22\x4d\x18",
    "lzma": rb"\x5d\0\0",
    "twice compressed": rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd",
    "zip": rb"PK\x03\x04",
    "Parquet": rb"PAR1\x15",
    "tar": rb"(?s:.{257})ustar(?:\x0000|  \0)",
}
_NOT_TEXT_START = re.compile(b"|".join(b"(%s)" % each for each in _NOT_TEXT.values()))
_HEAD = 265  # The bytes that those look at.
# Most lines end within so many bytes, so one read past a piece's end usually finds its last.
_OVERLAP = 2048

# Undecodable input becomes bytes that are not UTF-8 either, so it fails as its line is read.
_MARK_ERRORS = "treadle-mark"
codecs.register_error(_MARK_ERRORS, lambda error: ("\udfff", error.end))


@functools.cache
def _gzip_modules() -> tuple[Any, Any]:
    """isal's are three times as fast, but the server brings them only for its own Python."""
    try:
        from isal import igzip, isal_zlib
    except ImportError:
        import gzip
        import zlib

        return gzip, zlib
    return igzip, isal_zlib


class Text:
    def __init__(self, file: Original, options: Options) -> None:
        self._file = file
        self._encoding = options.encoding
        self._errors = options.errors
        self._bytes: Original | Copy = file
        self._held: bytes | None = None  # All of the text, from `open` to `release`.
        self.start = self.end = 0
        self.is_converted = False
        # For decoding what `read` gives.
        transcoded = options.encoding != "utf-8" and options.errors != "strict"
        self.errors = "surrogatepass" if transcoded else options.errors

    def open(self, staging: Staging, *, converts: bool, hold: int) -> Iterator[None]:
        """Unless it `converts`, a file that needs that stays empty. A plain file of up to `hold`
        bytes is read just once, and stays in memory until `release`."""
        is_small = self._file.size <= hold
        head = self._file.read(0, max(self._file.size, _HEAD) if is_small else _HEAD)
        if head and not self._file.size:
            raise OSError(f"{self._file.name} does not tell its size, so it cannot be split")
        is_packed = head.startswith(_PACKED)
        if self._file.name.endswith((".gz", ".zst")):
            if len(head) < 4:
                raise self._cut_off()
            if not is_packed:
                raise OSError(
                    f"{self._file.name} is damaged, or else not compressed as its name says: "
                    "if it is plain text, rename it"
                )
        self.is_converted = is_packed or self._encoding != "utf-8"
        if self.is_converted:
            if not converts:
                return
            self._bytes = copy = Copy(staging)
            unbroken = 0
            for data in self._convert(head):
                copy.append(data)
                unbroken = 0 if b"\n" in data or b"\r" in data else unbroken + len(data)
                if unbroken > MAX_LINE + 1:
                    break  # That line will be refused, and may have no end.
                yield
            copy.close()
            head = copy.read(0, min(_HEAD, copy.size))
        elif is_small:
            self._held = head
        self.end = self._bytes.size
        head = head[: min(_HEAD, self.end)]
        self.start = 3 if head.startswith(codecs.BOM_UTF8) else 0
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UnicodeError(f"{self._file.name}, line 1, starts as UTF-16 does; pass encoding=")
        if found := _NOT_TEXT_START.match(head):
            kind = list(_NOT_TEXT)[found.groups().index(found[0])]
            raise ValueError(f"{self._file.name} is a {kind} file, not text, gzip or zstd")

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def release(self) -> None:
        self._held = None

    def _cut_off(self) -> OSError:
        return OSError(f"{self._file.name} is cut off: its compressed data has no end")

    def _convert(self, head: bytes) -> Iterator[bytes]:
        errors = _MARK_ERRORS if self._errors == "strict" else self._errors
        decoder = codecs.getincrementaldecoder(self._encoding)(errors)
        with (
            self._file.opened() as descriptor,
            open(descriptor, "rb", closefd=False) as raw,
            self._decompressing(raw, head) as stream,
        ):
            while True:
                data = stream.read(Copy.FRAME)
                if self._encoding == "utf-8":
                    yield data
                else:
                    yield self._decode(decoder, data).encode(errors="surrogatepass")
                if not data:
                    return

    def _decode(self, decoder: codecs.IncrementalDecoder, data: bytes) -> str:
        try:
            return decoder.decode(data, final=not data)
        except UnicodeError as error:
            raise UnicodeError(f"{self._file.name}, line 1: {error}") from None

    @contextlib.contextmanager
    def _decompressing(self, raw: IO[bytes], head: bytes) -> Iterator[Any]:
        gzip, zlib = _gzip_modules()
        try:
            if head.startswith(_GZIP):
                yield gzip.GzipFile(fileobj=raw)
            else:
                yield ZstdReader(raw) if head.startswith(_ZSTD) else raw
        except EOFError:
            raise self._cut_off() from None
        except (OSError, zlib.error, OverflowError) as error:
            if getattr(error, "errno", None):  # It is the system's, and not about the data.
                raise
            raise OSError(f"{self._file.name} is damaged: {error}") from None

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.end)
        if start >= end:
            return b""
        return self._bytes.read(start, end) if self._held is None else self._held[start:end]

    def next_line(self, at: int, limit: int) -> int | None:
        """Where the first line starts from `at` on, or the text ends; None if not by `limit`."""
        position, size = at - 1, 512
        while position < min(limit, self.end):
            size = min(size * 4, 4 << 20, limit - position)
            # One more, to tell CR from CRLF.
            found = _BREAK.search(self.read(position, position + size + 1))
            if found and found.start() < size:
                return position + found.end()
            position += size
        return self.end if self.end < limit else None

    def whole_lines(self, start: int, end: int) -> bytes | None:
        """From a line's start to the end of the line that holds `end` - 1; None if too long."""
        data = self.read(start, end)
        last = start + max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        stop = self.next_line(end, last + MAX_LINE + 1)
        return None if stop is None else data + self.read(end, stop)

    def lines_within(self, first: int, end: int) -> tuple[int, bytes | None]:
        """Where the first line starts from `first` on, and the lines that start from there to
        before `end`; None for those if the last is too long."""
        base = first if first == self.start else first - 1
        data = self.read(base, end + _OVERLAP)
        start = first
        if first != self.start:
            found = _BREAK.search(data)
            start = base + found.end() if found else end
        if start >= end:
            return start, b""
        if end == self.end:
            return start, data[start - base :]
        # A CR at the very end of the data may be half of a CRLF.
        if (found := _BREAK.search(data, end - 1 - base)) and found.end() < len(data):
            return start, data[start - base : found.end()]
        return start, self.whole_lines(start, end)

    def decode(self, data: bytes, line: int) -> str:
        try:
            return data.decode(errors=self.errors)
        except UnicodeDecodeError as error:
            reason = f"{self._file.name}, line {line}, is not {self._encoding}; pass its encoding="
            # A range of several bytes keeps Python from quoting one of the copy's.
            end = error.end if self._encoding == "utf-8" else error.start + 2
            raise UnicodeDecodeError(self._encoding, data, error.start, end, reason) from None
