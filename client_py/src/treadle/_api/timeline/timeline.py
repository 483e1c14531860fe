"""A stretch of the workers' time, as users see it."""

import math

from rich.console import Console
from rich.text import Text

from .data import TimelineData
from .drawing import Drawing


class Timeline(TimelineData):
    """From `Client.timeline()`. It holds its spans, so it outlives the client."""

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
