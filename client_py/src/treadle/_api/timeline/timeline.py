"""A stretch of the workers' time, as users see it."""

import dataclasses
import math

from rich.console import Console
from rich.text import Text

from treadle._api.activity import Span
from treadle._api.profile import Profile

from .drawing import Drawing


@dataclasses.dataclass(frozen=True, repr=False)
class Timeline:
    """From `Client.timeline()`. It holds its spans, so it outlives the client."""

    title: str = ""
    workers: int = 0
    start: float = 0
    end: float = 0
    spans: list[Span] = dataclasses.field(default_factory=list)
    """Of all jobs, cut to the time from `start` to `end`."""
    job_id: str | None = None
    profile: Profile | None = None
    missing: str | None = None
    """Why there is nothing to draw, if so. It is then drawn instead."""

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def cpu_seconds(self) -> float:
        return sum(span.cpu for span in self.spans if self.counts(span))

    @property
    def parallelism(self) -> float:
        """`cpu_seconds / seconds`: how many cores the work really kept busy."""
        return self.cpu_seconds / self.seconds if self.seconds else 0.0

    def counts(self, span: Span) -> bool:
        """Whether the span is work, and the job's if this is one job's timeline."""
        return span.state != "waiting" and self.job_id in (None, span.job_id)

    def draw(
        self, width: int | None = None, *, height: int | None = None, scale: float | None = None
    ) -> str:
        """As plain text, by default as wide as the terminal.

        Workers share rows if `height` lines are too few. `scale` lengthens the axis to so many
        seconds, for comparing timelines.
        """
        width = max(Console().width, 1) if width is None else width
        return self._text(width, "utf-8", height, scale).plain

    def show(self, width: int | None = None, *, scale: float | None = None) -> None:
        """Prints it: in colour on a terminal, and in ASCII if the output cannot hold its glyphs."""
        console = Console()
        width = max(console.width, 1) if width is None else width
        console.print(self._text(width, console.encoding, None, scale), soft_wrap=True)

    def __str__(self) -> str:
        return self.draw()

    def __repr__(self) -> str:
        return f"<treadle.Timeline of {len(self.spans)} spans in {self.seconds:.3f} s>"

    def _text(self, width: int, encoding: str, height: int | None, scale: float | None) -> Text:
        for name, value in (("width", width), ("height", height)):
            if value is not None and not (isinstance(value, int) and value > 0):
                raise ValueError(f"{name} must be a positive integer, not {value!r}")
        if scale is not None and not (scale >= 0 and math.isfinite(scale)):
            raise ValueError(f"scale must be a number that is not negative, not {scale!r}")
        return Text("\n", no_wrap=True).join(Drawing(self, width, encoding).lines(height, scale))
