"""Times, as words and as an axis."""

import itertools
import math
from collections.abc import Iterator

# Each is used from the number of seconds that comes first.
_UNITS = ((7200, 3600, "h"), (120, 60, "min"), (1, 1, "s"), (1e-3, 1e-3, "ms"), (0, 1e-6, "us"))
_CELLS_BETWEEN_TICKS = 9


def _unit(seconds: float) -> tuple[float, str]:
    return next((size, name) for least, size, name in _UNITS if max(seconds, 0) >= least)


def duration(seconds: float) -> str:
    size, name = _unit(seconds)
    return f"{float(f'{seconds / size:.3g}'):g} {name}"


def axis(seconds: float, width: int, *, line: str, tick: str) -> tuple[str, str]:
    """A ruler for so many seconds in so many cells, and the labels that go under it."""
    size, name = _unit(seconds)
    length = seconds / size
    least = length * _CELLS_BETWEEN_TICKS / width
    step = next(step for step in _round_numbers(least) if step >= least)
    ruler, labels = [line] * width, ""
    for count in range(math.ceil(length / step)):
        at = min(int(count * step / length * width + 1e-9), width - 1)
        ruler[at] = tick
        label = f"{count * step:g} {name}" if count else "0"
        if at + len(label) <= width and (not labels or len(labels) < at):
            labels = labels.ljust(at) + label
    return "".join(ruler), labels


def _round_numbers(near: float) -> Iterator[float]:
    for power in itertools.count(math.floor(math.log10(near))):
        yield from (digit * 10.0**power for digit in (1, 2, 5))
