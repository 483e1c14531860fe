"""The work on which the product and its peers are compared. Seeded; no input files."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Mapper = Callable[[str], Iterable[tuple[Any, int]]]


def noop(x: object = None) -> object:
    return x


def tiny(x: int) -> int:
    """About 5 microseconds of Python."""
    t = 0
    for i in range(100):
        t += i * x
    return t


def crunch(n: int) -> int:
    t = 0
    for i in range(n):
        t += i * i % 7
    return t


def corpus(lines: int, vocabulary: int = 50_000, per_line: int = 12, seed: int = 1) -> list[str]:
    """Lines of Zipf-distributed words."""
    rng = random.Random(seed)
    words = [f"w{i:x}" for i in range(vocabulary)]
    weights = list(itertools.accumulate(1 / (i + 1) for i in range(vocabulary)))
    return [" ".join(rng.choices(words, cum_weights=weights, k=per_line)) for _ in range(lines)]


def emit_words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def emit_pairs(line: str) -> Iterator[tuple[tuple[str, str], int]]:
    """Many distinct keys: adjacent word pairs."""
    words = line.split()
    for pair in zip(words, words[1:]):  # noqa: B905, RUF007 (the work is fixed)
        yield pair, 1


def fold(mapper: Mapper, lines: Iterable[str]) -> dict[Any, int]:
    """Map and combine one chunk, as a careful user writes it by hand."""
    out: dict[Any, int] = {}
    get = out.get
    for line in lines:
        for key, value in mapper(line):
            out[key] = get(key, 0) + value
    return out
