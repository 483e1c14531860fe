"""Cuts a text file into blocks of whole records. Each piece is scanned as if a record began with
its first line; if one goes on from the piece before, the join scans them again as one."""

import abc
import functools
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

from _treadle_engine import LazyItems, count_lines

from .reader import Block, Extent, Options, Reader, Survey
from .storage import Original, Staging
from .text import MAX_LINE, Text


class Span(NamedTuple):
    start: int
    end: int
    items: int
    lines: int
    is_simple: bool = True
    """Whether each record is on one line, and properly quoted."""


class _Piece(NamedTuple):
    whole: Span
    """Its records but for a last one that has not ended."""
    end: int


class TextReader(Reader):
    scanned: dict[int, _Piece | None]  # None for a line that is too long.

    # Under 128 KiB, an object's memory can be used again at once. See PassSafepoint in python.h.
    PIECE = 96 << 10

    def __init__(
        self, file: Original, options: Options, staging: Staging, extent: Extent | None
    ) -> None:
        super().__init__(file, options, staging, extent)
        self.text = Text(file, options)
        self.first_line = 1
        """That at `text.start`."""
        self._is_cut = False  # Whether the text ends before the file does.
        self._reached = (0, 0)  # The place and the line at which its whole records end.

    @abc.abstractmethod
    def count(self, data: bytes) -> Span:
        """The whole records at the start of `data`."""

    @abc.abstractmethod
    def load(self, data: bytes, span: Span, first_line: int) -> list[Any] | LazyItems: ...

    def open(self) -> Iterator[None]:
        converts = not (self.extent and self.extent.start)
        return self.text.open(self.staging, converts=converts, hold=self.PIECE)

    def prepare(self) -> Iterator[None]:
        """A file of one piece goes through all its stages at once, on the bytes of one read."""
        yield from self.open()
        if self.extent is not None and not self.text.is_converted:
            self._narrow(self.extent)
        if self.text.is_held:
            self._scan(self.text.start)
            yield from self.join()
            self.text.release()
            self.is_counted = True

    def _narrow(self, extent: Extent) -> None:
        text = self.text

        def line_at(offset: int) -> int:
            if not text.start < offset < text.end:
                return min(max(offset, text.start), text.end)
            # If the line is too long, the scan of the extent in which it starts will say so.
            limit = offset + MAX_LINE + 2
            return text.next_line(offset, limit) or min(limit, text.end)

        start, end = line_at(extent.start), line_at(extent.end)
        if start > text.start:
            self.first_line = extent.first_line
        self._is_cut = end < text.end
        text.start, text.end = start, max(start, end)

    def scan(self) -> Iterator[Iterator[None]]:
        step = 8 * self.PIECE
        for start in range(self.text.start, self.text.end, step):
            yield map(self._scan, range(start, min(start + step, self.text.end), self.PIECE))

    def _scan(self, offset: int) -> None:
        start, data = self.text.lines_within(offset, min(offset + self.PIECE, self.text.end))
        if data is None:
            self.scanned[offset] = None
        elif data:
            self.scanned[offset] = self._count(start, data)

    def _count(self, start: int, data: bytes) -> _Piece:
        _, size, items, lines, is_simple = self.count(data)
        return _Piece(Span(start, start + size, items, lines, is_simple), start + len(data))

    def join(self) -> Iterator[None]:
        position, line = self.text.start, self.first_line
        unended = 0  # The bytes in which the record at `position` is known not to end.
        for offset, piece in sorted(self.scanned.items()):
            if piece is None:
                line += count_lines(self.text.read(position, offset + self.PIECE)) - 1
                raise self.too_long(line)
            if piece.whole.start != position:
                if piece.end - position < 2 * unended and piece.end < self.text.end:
                    continue  # So that a long record is not scanned again for each piece.
                piece = self._count(position, self.text.read(position, piece.end))
                yield
            if piece.whole.items:
                load = functools.partial(self._load, piece.whole, line)
                self.blocks.append(Block(piece.whole.items, load))
            position, line = piece.whole.end, line + piece.whole.lines
            if (unended := piece.end - position) > MAX_LINE:
                break
        # A record that goes on past a cut is left to the next extent.
        if position < self.text.end and (not self._is_cut or unended > MAX_LINE):
            raise ValueError(
                f"{self.file.name}, line {line}: a quote is not closed by the end of the file, "
                f"or within {MAX_LINE >> 20} MiB"
            )
        self.scanned.clear()
        self._reached = position, line

    def survey(self) -> Survey:
        end, line = self._reached
        items, lines = super().survey().items, line - self.first_line
        return Survey(self.text.start, end, items, self.first_line, lines, self.text.is_converted)

    def too_long(self, line: int) -> ValueError:
        return ValueError(
            f"{self.file.name}, line {line}, is past the limit of {MAX_LINE >> 20} MiB"
        )

    def _load(self, span: Span, first_line: int) -> list[Any] | LazyItems:
        items = self.load(self.text.read(span.start, span.end), span, first_line)
        if isinstance(items, Sized) and len(items) != span.items:
            raise self.file.changed()
        return items

    def sourced(self, item: object, line: int) -> object:
        return (self.file.name, line, item) if self.options.with_source else item
