"""`make demo`: counts the words of real text on a daemon, checks them, and draws the job.

python examples/demo.py [FILE...]
"""

import operator
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import treadle


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def standard_library() -> list[Path]:
    root = Path(sysconfig.get_path("stdlib"))
    # Python's own tests are full of text that is invalid on purpose.
    left_out = {"site-packages", "test"}
    return [path for path in root.rglob("*.py") if not left_out & set(path.relative_to(root).parts)]


def count_in_a_loop(files: list[str]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for path in files:
        with open(path, encoding="utf-8-sig") as file:
            for line in file:
                for word, one in words(line):
                    counts[word] = counts.get(word, 0) + one
    return counts


def median_of_three(count: Callable[[], dict[str, int]]) -> tuple[float, dict[str, int]]:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        counts = count()
        times.append(time.perf_counter() - start)
    return sorted(times)[1], counts


def main() -> None:
    source = treadle.lines(sys.argv[1:] or standard_library())
    files = source.files()
    megabytes = sum(Path(path).stat().st_size for path in files) / 1e6
    with treadle.local() as client:
        print(f"Counting words: {len(files):,} files, {megabytes:.1f} MB, {client.workers} workers")
        ours, counts = median_of_three(
            lambda: client.map_reduce(source, words, combine=operator.add).result()
        )
        timeline = client.timeline(client.jobs()[0])
    loop, expected = median_of_three(lambda: count_in_a_loop(files))
    if counts != expected:
        sys.exit("Treadle's counts differ from the sequential loop's")

    print(f"\n{sum(counts.values()):,} words, {len(counts):,} different ones. The commonest:")
    for word, count in Counter(counts).most_common(10):
        print(f"{count:>12,}  {word if word.isprintable() else ascii(word)}")
    print("\nThe counts equal the sequential loop's.")
    print(
        f"Loop {loop:.3f} s, Treadle {ours:.3f} s: a speed-up of {loop / ours:.1f}x (medians of 3)"
    )
    print()
    timeline.show()


if __name__ == "__main__":
    try:
        main()
    except (OSError, UnicodeError, treadle.TreadleError) as error:
        sys.exit(f"demo: {error}")
