"""CSV record by record, through Python's own reader, which unlike Arrow's knows each one's line."""

import importlib.util
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from .text import MAX_LINE


def _private_csv() -> Any:
    """The limit on a field's size belongs to the module, which the jobs' code shares."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(4 * MAX_LINE)
    return module


_csv = _private_csv()
# It makes a repeat possessive, which only saves time. Earlier Pythons lack that, or get it wrong.
_KEEP = b"+" if sys.version_info >= (3, 12) else b""
# Python 3.10's reader refuses a zero. No decoded text has this character.
_ZERO = "\0" if sys.version_info >= (3, 11) else "\ud800"


class Record(NamedTuple):
    fields: list[str]
    """With bytes that are not UTF-8 as surrogates. Empty for a blank row."""
    line: int
    """From 0."""
    lines: int
    end: int


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool
    spaced: bool = False
    """Whether spaces follow each delimiter."""

    @property
    def filler(self) -> bytes:
        """All that a blank row has."""
        return b" \t" + self.delimiter.encode()

    def records(self, data: bytes) -> Iterator[Record]:
        """All but a last one whose quote is still open."""
        lines = data.splitlines(keepends=True)
        filler = self.filler + b"\r\n"
        reader = self._reader([*lines, b"\n"], strict=False)
        first = end = 0
        hides_zeros = _ZERO != "\0" and b"\0" in data
        for found in reader:
            fields = [it.replace(_ZERO, "\0") for it in found] if hides_zeros else found
            if (past := reader.line_num) > len(lines):
                return
            end += sum(map(len, lines[first:past]))
            yield Record(fields if lines[first].strip(filler) else [], first, past - first, end)
            first = past

    def is_simple(self, data: bytes) -> bool:
        """Whether each quote that starts a field is closed on its line, at the field's end."""
        if not (self.quoted and b'"' in data):
            return True
        inside = rb"[^%s\r\n]" % re.escape(self.delimiter.encode())
        text, rest = rb'[^"\r\n]*' + _KEEP, rb'[^"]*' + _KEEP
        field = rb'(?<!%s)"%s(?:""%s)*%s"(?!%s)' % (inside, text, text, _KEEP, inside)
        pattern = rb'(?:%s(?:%s|(?<=%s)"))*%s%s' % (rest, field, inside, _KEEP, rest)
        return not self.spaced and re.fullmatch(pattern, data) is not None

    def is_well_quoted(self, record: bytes) -> bool:
        try:
            next(self._reader(record.splitlines(keepends=True), strict=True))
        except _csv.Error:
            return False
        return True

    def _reader(self, lines: list[bytes], *, strict: bool) -> Any:
        texts = (line.decode(errors="surrogateescape") for line in lines)
        if _ZERO != "\0":
            texts = (text.replace("\0", _ZERO) for text in texts)
        return _csv.reader(
            texts,
            delimiter=self.delimiter,
            skipinitialspace=self.spaced,
            strict=strict,
            quoting=_csv.QUOTE_MINIMAL if self.quoted else _csv.QUOTE_NONE,
        )
