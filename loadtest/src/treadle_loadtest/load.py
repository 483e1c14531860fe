"""What to send, and when."""

import dataclasses
import functools
import math

from .requests import WORKS, Request

# At a rate, these are sent over and over, so that memory does not grow with the duration.
_MOST_DIFFERENT = 200


@dataclasses.dataclass(frozen=True)
class Load:
    clients: int
    """Each has one request in flight at a time. Without a rate, each sends one, all at once."""
    sizes: tuple[int, int]
    work: str = "words"
    seed: int = 1
    rate: float | None = None
    duration: float = 0
    own_connections: bool = False
    timeout: float = 60

    @property
    def total(self) -> int:
        if self.rate is None:
            return self.clients
        return max(math.ceil(round(self.rate * self.duration, 6)), 1)

    def due(self, index: int) -> float:
        """When that request is to be sent, in seconds from the start."""
        return 0 if self.rate is None else index / self.rate

    @functools.cached_property
    def requests(self) -> list[Request]:
        count = self.total if self.rate is None else min(self.total, _MOST_DIFFERENT)
        return WORKS[self.work].requests(count, self.sizes, self.seed)

    def __str__(self) -> str:
        low, high = self.sizes
        size = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        pace = "at once" if self.rate is None else f"{self.rate:g} a second for {self.duration:g} s"
        return (
            f"{self.total:,} request{'s' * (self.total != 1)} of {size} {WORKS[self.work].unit}, "
            f"{pace}{', each on its own connection' * self.own_connections}"
        )
