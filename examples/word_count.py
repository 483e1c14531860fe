"""Counts words. Run it as a script, or as a job file:

python examples/word_count.py FILE...
treadle mapreduce examples/word_count.py FILE...
"""

import operator
import sys
from collections import Counter
from collections.abc import Iterator

import treadle


def mapper(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


combine = operator.add

if __name__ == "__main__":
    with treadle.local() as client:
        job = client.map_reduce(treadle.lines(sys.argv[1:]), mapper, combine=combine)
        for word, count in Counter(job.result(progress=True)).most_common(10):
            print(f"{count:>10,}  {word!r}")
