"""Counts outcomes and latencies, in bounded memory."""

import math
import threading
from collections import Counter

_MOST_PROBLEMS = 10


class Tally:
    """Any thread may add to it. Read it once they have finished."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latencies: Counter[float] = Counter()
        self.right = self.wrong = self.failed = 0
        self.problems: list[str] = []
        """The first few."""

    def add_right(self, seconds: float) -> None:
        with self._lock:
            self.right += 1
            # Three digits make at most 900 different values for each power of ten.
            self._latencies[float(f"{seconds:.3g}")] += 1

    def add_wrong(self, problem: str) -> None:
        with self._lock:
            self.wrong += 1
            self._note(problem)

    def add_failed(self, problem: str, count: int = 1) -> None:
        with self._lock:
            self.failed += count
            self._note(problem)

    def percentile(self, percent: int) -> float | None:
        """Of the right answers' latencies, by nearest rank. None if there are none."""
        rank = math.ceil(self.right * percent / 100)
        for seconds, count in sorted(self._latencies.items()):
            if (rank := rank - count) <= 0:
                return seconds
        return None

    def _note(self, problem: str) -> None:
        if len(self.problems) < _MOST_PROBLEMS:
            self.problems.append(problem)
