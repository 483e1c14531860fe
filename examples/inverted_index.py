"""Indexes which files hold which words, and looks one up.

python examples/inverted_index.py WORD FILE...
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import treadle


def words_of(path: Path) -> Iterator[tuple[str, str]]:
    for word in set(re.findall(r"\w+", path.read_text(encoding="utf-8").lower())):
        yield word, str(path)


if __name__ == "__main__":
    word, *names = sys.argv[1:]
    with treadle.local() as client:
        # With neither combine nor reduce, each key gets the list of its values, in input order.
        index = client.map_reduce([Path(name).absolute() for name in names], words_of).result()
    print(f"{len(index):,} words in {len(names):,} files; {word!r} is in:")
    for path in index.get(word.lower(), []):
        print(f"  {path}")
