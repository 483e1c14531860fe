"""Seeded requests, each with the answer that it must get.

The jobs' functions are local ones, which travel by value: the engine need not have this package.
"""

import functools
import itertools
import operator
import random
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import treadle

_VOCABULARY = 50_000
_WORDS_PER_LINE = 12


class Request(NamedTuple):
    submit: Callable[[treadle.Client], treadle.Job]
    expected: object


def word_count(size: int, rng: random.Random) -> Request:
    """A MapReduce over so many Zipf-distributed words."""

    def count_words(line: str) -> Iterator[tuple[str, int]]:
        for word in line.split():
            yield word, 1

    vocabulary, weights = _vocabulary()
    words = rng.choices(vocabulary, cum_weights=weights, k=size)
    lines = [" ".join(words[at : at + _WORDS_PER_LINE]) for at in range(0, size, _WORDS_PER_LINE)]
    return Request(
        lambda client: client.map_reduce(lines, count_words, combine=operator.add),
        dict(Counter(words)),
    )


def crunching(size: int, rng: random.Random) -> Request:
    """One call, which does nothing but so many steps of arithmetic."""

    def crunch(steps: int) -> int:
        total = 0
        for i in range(steps):
            total += i * i % 7
        return total

    # Its terms repeat every seven steps.
    expected = size // 7 * crunch(7) + crunch(size % 7)
    return Request(lambda client: client.submit(crunch, size), expected)


class Work(NamedTuple):
    make: Callable[[int, random.Random], Request]
    unit: str
    default_sizes: tuple[int, int]

    def requests(self, count: int, sizes: tuple[int, int], seed: int) -> list[Request]:
        rng = random.Random(seed)
        return [self.make(rng.randint(*sizes), rng) for _ in range(count)]


WORKS = {
    "words": Work(word_count, "words", (1_000, 3_000)),
    "crunch": Work(crunching, "steps", (2_000_000, 4_000_000)),
}


@functools.cache
def _vocabulary() -> tuple[list[str], list[float]]:
    ranks = range(1, _VOCABULARY + 1)
    return [f"w{rank:x}" for rank in ranks], list(itertools.accumulate(1 / rank for rank in ranks))
