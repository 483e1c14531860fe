"""What a timeline shows."""

import dataclasses

from treadle._api.activity import Span
from treadle._api.profile import Profile


@dataclasses.dataclass(frozen=True, repr=False)
class TimelineData:
    title: str = ""
    """The line above the drawing."""
    workers: int = 0
    """How many the daemon has."""
    start: float = 0
    """When it begins, as a `Span` counts time."""
    end: float = 0
    """When it ends."""
    spans: list[Span] = dataclasses.field(default_factory=list)
    """Of all jobs, cut to the time from `start` to `end`."""
    job_id: str | None = None
    """Set if it is one job's timeline."""
    profile: Profile | None = None
    """That job's."""
    missing: str | None = None
    """Why there is nothing to draw, if so. It is then drawn instead."""

    @property
    def seconds(self) -> float:
        """Its length."""
        return self.end - self.start

    @property
    def cpu_seconds(self) -> float:
        """The time that its work spent on cores."""
        return sum(span.cpu for span in self.spans if self.counts(span))

    @property
    def parallelism(self) -> float:
        """`cpu_seconds / seconds`: how many cores the work really kept busy."""
        return self.cpu_seconds / self.seconds if self.seconds else 0.0

    def counts(self, span: Span) -> bool:
        """Whether the span is work, and the job's if this is one job's timeline."""
        return span.state != "waiting" and self.job_id in (None, span.job_id)
