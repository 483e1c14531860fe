"""Lays spans out as lines of text."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from treadle._api.activity import Span
from treadle._text import printable

from . import cells
from .axis import axis, duration
from .data import TimelineData


class _Look(NamedTuple):
    glyph: str
    ascii: str
    style: str


_OTHER = "other jobs"
_LOOKS = {
    "running": _Look("█", "#", "green"),
    "waiting": _Look("░", "_", "bright_black"),
    "blocked": _Look("▒", "x", "red"),
    "io_wait": _Look("·", ".", "bold blue"),
    _OTHER: _Look("o", "o", "bright_black"),
    cells.UNRECORDED: _Look(" ", " ", ""),
}
_WORK = ("running", "blocked", "io_wait")
_RULER = ("─", "┬")
_SHARE_WIDTH = len(" 100%")
_LEAST_CELLS = 4


class Drawing:
    """No line is wider than `width`, and each can be written in `encoding`."""

    def __init__(self, timeline: TimelineData, width: int, encoding: str) -> None:
        self._timeline = timeline
        self._width = width
        self._encoding = encoding
        wanted = "".join([*_RULER, *(look.glyph for look in _LOOKS.values())])
        self._ascii = self._encodable(wanted) != wanted
        self._console = Console(width=width)  # Only to wrap with.

    def lines(self, height: int | None, scale: float | None) -> list[Text]:
        timeline = self._timeline
        if timeline.missing is not None:
            return self._prose(timeline.missing)[:height]
        by_worker: dict[int, list[Span]] = {worker: [] for worker in range(timeline.workers)}
        for span in timeline.spans:
            by_worker.setdefault(span.worker, []).append(span)
        # Threads beyond the daemon's workers come and go.
        workers = [
            worker
            for worker, spans in sorted(by_worker.items())
            if worker < timeline.workers or any(span.state != "waiting" for span in spans)
        ]
        heading = self._prose(timeline.title, "bold")
        legend = list(self._legend(span for worker in workers for span in by_worker[worker]))
        footer, notes = self._footer(), list(self._notes())

        rows = len(workers)
        if height is not None:
            parts = (notes, heading, legend, footer)
            for part in parts:  # The least needed go first.
                if height - 2 - sum(map(len, parts)) < min(rows, 4):
                    part.clear()
            rows = max(1, min(rows, height - 2 - sum(map(len, parts))))
        size = math.ceil(len(workers) / rows)
        groups = [workers[at : at + size] for at in range(0, len(workers), size)]
        chart = self._chart(groups, by_worker, max(scale or 0, timeline.seconds))
        lines = [*heading, *chart, *legend, *footer, *notes][:height]
        for line in lines:
            line.truncate(self._width, overflow="crop")
        return lines

    def _chart(
        self, groups: Sequence[Sequence[int]], by_worker: dict[int, list[Span]], seconds: float
    ) -> Iterator[Text]:
        timeline = self._timeline
        labels = [f"w{it[0]} " if len(it) == 1 else f"w{it[0]}-{it[-1]} " for it in groups]
        margin = max(map(len, labels))
        width = self._width - margin - _SHARE_WIDTH
        if bare := width < _LEAST_CELLS:
            margin, width = 0, self._width
        per_second = width / seconds
        for label, group in zip(labels, groups, strict=True):
            spans = [span for worker in group for span in by_worker[worker]]
            stretches = (
                (
                    (span.start - timeline.start) * per_second,
                    (span.end - timeline.start) * per_second,
                    self._kind(span),
                )
                for span in spans
            )
            row = Text("" if bare else label.ljust(margin))
            for kind in cells.choose(stretches, width, workers=len(group), work=_WORK):
                row.append(self._glyph(kind))
            if not bare:
                cpu = sum(span.cpu for span in spans if timeline.counts(span))
                row.append(f"{min(cpu / len(group) / timeline.seconds, 1):{_SHARE_WIDTH}.0%}")
            yield row
        line, tick = ("-", "+") if self._ascii else _RULER
        ruler, times = axis(seconds, width, line=line, tick=tick)
        yield Text(" " * margin + ruler + ("" if bare else "CPU".rjust(_SHARE_WIDTH)), "dim")
        yield Text(" " * margin + times, "dim")

    def _kind(self, span: Span) -> str:
        return span.state if span.state == "waiting" or self._timeline.counts(span) else _OTHER

    def _glyph(self, kind: str) -> Text:
        look = _LOOKS[kind]
        return Text(look.ascii if self._ascii else look.glyph, look.style)

    def _legend(self, spans: Iterable[Span]) -> Iterator[Text]:
        seconds: defaultdict[str, float] = defaultdict(float)
        for span in spans:
            seconds[self._kind(span)] += span.end - span.start
        total = sum(seconds.values())
        line = Text()
        for kind in _LOOKS:
            if kind in ("waiting", *_WORK) or kind in seconds:
                entry = Text.assemble(self._glyph(kind), f" {kind} {seconds[kind] / total:.0%}")
                if line and len(line) + 2 + len(entry) > self._width:
                    yield line
                    line = Text()
                line.append("  " if line else "").append(entry)
        yield line

    def _footer(self) -> list[Text]:
        timeline = self._timeline
        figure = f"Effective parallelism {timeline.parallelism:.2f}:"
        reason = f"{duration(timeline.cpu_seconds)} of CPU in {duration(timeline.seconds)}"
        whole = self._prose(f"{figure} {reason}")
        return whole if len(whole) == 1 else self._prose(figure) + self._prose(reason)

    def _notes(self) -> Iterator[Text]:
        if (profile := self._timeline.profile) is None:
            return
        if profile.partial:
            yield from self._prose("The job's earliest activity may have been dropped.")
        for diagnosis in profile.diagnoses:
            yield Text()
            yield from self._prose(diagnosis.finding, "bold")
            yield from self._prose(diagnosis.advice)

    def _prose(self, text: str, style: str = "") -> list[Text]:
        whole = Text(self._encodable(printable(text)), style)
        lines = list(whole.wrap(self._console, self._width, overflow="fold"))
        for line in lines:
            line.rstrip()
            line.truncate(self._width, overflow="crop")
        return lines

    def _encodable(self, text: str) -> str:
        return text.encode(self._encoding, "backslashreplace").decode(self._encoding)
