"""CSV. Arrow reads a block in which all is well; any other is read record by record, as all are in
a Python without Arrow."""

import codecs
import functools
from collections.abc import Iterator
from typing import Any

from _treadle_engine import Rows, count_filled_lines, count_lines

from . import Unreadable
from .conversions import CONVERSIONS, Conversion, fastest
from .header import Header, read_header
from .pieces import Span, TextReader
from .records import Record
from .text import MAX_LINE
from .totals import find_totals

try:
    from . import arrow
except ImportError:
    _HAS_ARROW = False
else:
    _HAS_ARROW = True


class CsvReader(TextReader):
    PIECE = 256 << 10
    _header: Header

    def open(self) -> Iterator[None]:
        yield from super().open()
        text, types = self.text, self.options.types
        if unknown := set(types.values()) - CONVERSIONS.keys():
            raise ValueError(f"a column cannot have the type {min(unknown)!r}")
        yield from self._skip_rows()
        if (header := self._find_header()) is None:
            text.start = text.end
            return
        self._header = header
        text.start += header.size
        self.first_line += header.lines
        self._settle_totals()
        partitions = {k: v for k, v in self.partitions().items() if k not in header.names}
        names = [*header.names, *partitions]
        self.require_columns(names)
        self._columns = [
            (name, names.index(name), CONVERSIONS[types.get(name, "str")])
            for name in self.options.columns or names
        ]
        self._constants = {
            name: self._convert_partition(name, partitions[name], convert)
            for name, _, convert in self._columns
            if name in partitions
        }

    def _settle_totals(self) -> None:
        choice = self.options.totals
        if choice == "TOTALS_UNSPECIFIED" or not (totals := find_totals(self.text, self._header)):
            return
        if choice == "TOTALS_SKIP":
            self.text.end = totals.start
        elif totals.is_likely:
            raise ValueError(
                f"{self.file.name} ends in a row {totals.label!r}, which looks like the totals of "
                "those above; to leave it out, pass totals='skip'; to read it, pass totals='keep'"
            )

    def _convert_partition(self, name: str, text: str | None, convert: Conversion | None) -> object:
        try:
            return text if convert is None else convert(text) if text else None
        except (ValueError, LookupError, ArithmeticError):
            raise self._wrong_type("by its folder", name, text or "") from None

    def _wrong_type(self, where: str, name: str, text: str) -> ValueError:
        return ValueError(
            f"{self.file.name}, {where}, has {text[:100]!r} in column {name!r}, which "
            f"is no {self.options.types[name]}; leave it out of types= to get its text"
        )

    def _skip_rows(self) -> Iterator[None]:
        text = self.text
        while self.first_line <= self.options.skip_rows and text.start < text.end:
            if (start := text.next_line(text.start + 1, text.start + MAX_LINE + 1)) is None:
                raise self.too_long(self.first_line)
            text.start, self.first_line = start, self.first_line + 1
            yield

    def _find_header(self) -> Header | None:
        """None if the file is blank."""
        text = self.text
        for size in (32 << 10, 1 << 20):
            if (head := text.whole_lines(text.start, text.start + size)) is None:
                before = text.read(text.start, text.start + size)
                raise self.too_long(self.first_line + count_lines(before) - 1)
            if header := read_header(text, self.file.name, head, self.first_line, self.options):
                return header
        assert head is not None
        if head.strip(b" \t\r\n,;|") or text.start + len(head) < text.end:
            raise ValueError(
                f"{self.file.name} has no whole row in its first MiB; is a quote open?"
            )
        return None

    def count(self, data: bytes) -> Span:
        dialect = self._header.dialect
        if dialect.is_simple(data):
            return Span(0, len(data), *count_filled_lines(data, dialect.filler))
        size = items = lines = 0
        for record in dialect.records(data):
            size, items, lines = record.end, items + bool(record.fields), lines + record.lines
        return Span(0, size, items, lines, is_simple=False)

    def load(self, data: bytes, span: Span, first_line: int) -> list[Any] | Rows:
        by_record = functools.partial(self._read_records, data, first_line)
        dialect = self._header.dialect
        if not _HAS_ARROW or dialect.spaced or data.startswith(codecs.BOM_UTF8):
            return by_record()
        if not span.is_simple or (span.items != span.lines and self.options.with_source):
            return by_record()
        if self._header.text and self._header.text in data:
            return by_record()
        unnamed = range(len(self._header.names), self._header.width)
        stored = [index for name, index, _ in self._columns if name not in self._constants]
        table = arrow.parse_csv(data, dialect, self._header.width, [*stored, *unnamed] or [0])
        if table is None or table.num_rows != span.items:
            return by_record()
        if any(any(table[str(index)].unique().to_pylist()) for index in unnamed):
            return by_record()
        explained = functools.cache(by_record)
        path = self.file.name if self.options.with_source else None
        rows = Rows(span.items, path, first_line, lambda offset: explained()[offset])
        for name, index, convert in self._columns:
            if name in self._constants:
                rows.add_values(name, [self._constants[name]] * span.items)
            else:
                cells = table[str(index)].chunk(0)
                text = memoryview(cells.buffers()[2] or b"")
                arrow.add_text(rows, name, cells, fastest(convert, text))
        return rows

    def _read_records(self, data: bytes, first_line: int) -> list[Any]:
        items, start, is_ascii = [], 0, data.isascii()
        for record in self._header.dialect.records(data):
            line = first_line + record.line
            if record.fields:
                try:
                    self._check(record, data[start : record.end], line)
                    items.append(self.sourced(self._row(record.fields, line, is_ascii), line))
                except ValueError as error:
                    items.append(Unreadable(error))
            start = record.end
        return items

    def _check(self, record: Record, data: bytes, line: int) -> None:
        header = self._header
        if b'"' in data and not header.dialect.is_well_quoted(data):
            joins = f", which joins it to line {line + record.lines - 1}" * (record.lines > 1)
            fault = f"has a stray quote{joins}; if quotes are plain text here, pass quoted=False"
        elif data.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n") == header.text:
            fault = "repeats the header, as if two files had been joined"
        elif len(record.fields) != header.width:
            fault = f"has {len(record.fields)} fields, and there are {header.width} columns"
        elif any(record.fields[len(header.names) :]):
            fault = "has a value in a column without a name; pass names= with skip_rows=1"
        else:
            return
        raise ValueError(f"{self.file.name}, line {line}, {fault}")

    def _row(self, fields: list[str], line: int, is_ascii: bool) -> dict[str, object]:
        row: dict[str, object] = {}
        constants = self._constants
        for name, index, convert in self._columns:
            if constants and name in constants:
                row[name] = constants[name]
                continue
            text = fields[index]
            if not (is_ascii or text.isascii()):
                text = self.text.decode(text.encode(errors="surrogateescape"), line)
            try:
                row[name] = text if convert is None else convert(text) if text else None
            except (ValueError, LookupError, ArithmeticError):
                raise self._wrong_type(f"line {line}", name, text) from None
        return row
