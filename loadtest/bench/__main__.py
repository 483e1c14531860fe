"""Usage: python -m loadtest.bench [NAME...]"""

import sys

from . import calls, mapreduce

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        mapreduce.word_count,
        mapreduce.word_pairs,
        mapreduce.scaling,
        calls.tiny_map,
        calls.durable_jobs,
        calls.long_queue,
        calls.crashes,
    )
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"no benchmark is named {min(unknown)}; there are {', '.join(BENCHMARKS)}")
    for name in names:
        BENCHMARKS[name]()
