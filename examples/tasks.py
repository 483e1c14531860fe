"""Functions that any client can call by name, with JSON. In this folder:

treadled --data-dir DIR --register tasks --registered-only
"""

from collections.abc import Iterator

import treadle


@treadle.task
def add(a: float, b: float) -> float:
    return a + b


@treadle.task
def square(x: float) -> float:
    return x * x


@treadle.task
def words(line: str) -> Iterator[tuple[str, int]]:
    """A mapper. With "add" to combine, it counts words."""
    for word in line.split():
        yield word, 1
