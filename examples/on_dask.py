"""Counts words on the Dask cluster at DASK_SCHEDULER_ADDRESS, whose hosts all have the files.

python examples/on_dask.py FILE...
"""

import operator
import sys
from collections.abc import Iterator

import distributed

import treadle.dask


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


if __name__ == "__main__":
    with distributed.Client() as dask, treadle.dask.connect(dask) as client:
        job = client.map_reduce(treadle.lines(sys.argv[1:]), words, combine=operator.add)
        for word, count in job.top(10):
            print(f"{count:>10,}  {word!r}")
