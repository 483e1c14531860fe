"""The mappers of the benchmarks in `sharing`."""

from collections.abc import Iterator

from loadtest import workloads

STOP_WORDS = frozenset(f"w{number:x}" for number in range(20))


def without_stop_words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        if word not in STOP_WORDS:
            yield word, 1


def closing_over(stop_words: frozenset[str]) -> workloads.Mapper:
    def mapper(line: str) -> Iterator[tuple[str, int]]:
        for word in line.split():
            if word not in stop_words:
                yield word, 1

    return mapper


def listed(line: str) -> Iterator[tuple[str, list[str]]]:
    words = line.split()
    yield words[-1], words
