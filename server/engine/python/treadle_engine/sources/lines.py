"""The formats that have an item on each line."""

import json
from typing import Any

from _treadle_engine import Lines, count_filled_lines, count_lines

from . import Unreadable
from .pieces import Span, TextReader


class LinesReader(TextReader):
    def count(self, data: bytes) -> Span:
        lines = count_lines(data)
        return Span(0, len(data), lines, lines)

    def load(self, data: bytes, span: Span, first_line: int) -> Lines:
        path = self.file.name if self.options.with_source else None
        return Lines(data, path, first_line, lambda at, line: self._decode(line, first_line + at))

    def _decode(self, data: bytes, line: int) -> object:
        try:
            return self.sourced(self.text.decode(data, line), line)
        except UnicodeError as error:
            return Unreadable(error)


class JsonReader(TextReader):
    _BLANK = b" \t"

    def count(self, data: bytes) -> Span:
        return Span(0, len(data), *count_filled_lines(data, self._BLANK))

    def load(self, data: bytes, span: Span, first_line: int) -> list[Any]:
        decoder = json.JSONDecoder()  # Workers would contend for a shared one.
        partitions = self.partitions()
        items = []
        for line, each in enumerate(data.splitlines(), first_line):
            if each.strip(self._BLANK):
                try:
                    items.append(self.sourced(self._parse(decoder, each, line, partitions), line))
                except ValueError as error:
                    items.append(Unreadable(error))
        return items

    def _parse(
        self, decoder: json.JSONDecoder, data: bytes, line: int, partitions: dict[str, str | None]
    ) -> dict[str, Any]:
        text = self.text.decode(data, line)
        try:
            row = decoder.decode(text)
        except json.JSONDecodeError as error:
            fault = f"{error.msg} at column {error.colno}"
        except (ValueError, RecursionError) as error:
            fault = str(error)
        else:
            if isinstance(row, dict):
                if partitions:
                    for name, value in partitions.items():
                        row.setdefault(name, value)
                columns = self.options.columns
                return {name: row.get(name) for name in columns} if columns else row
            fault = f"it is of type {type(row).__name__}"
        hint = "; if the file is UTF-16, pass encoding=" if "\0" in text else ""
        # Any line of an array that is spread over several may be the first to fail.
        is_within = text.startswith((" ", "\t", "]")) or text.rstrip().endswith(",")
        if is_within or (line == 1 and text.startswith("[")):
            hint = "; if the file is one JSON array, read it with json.load and pass that list"
        raise ValueError(f"{self.file.name}, line {line}, is not one JSON object: {fault}{hint}")
