"""Cuts a job's input into input splits: stretches of it, each of which one host runs as a job."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from treadle.v1 import job_pb2

# Every split of a MapReduce sends all the keys that it has met, so few are better.
_PER_HOST = {job_pb2.JOB_KIND_MAP: 8, job_pb2.JOB_KIND_MAP_REDUCE: 2}
_MIN_SHUFFLED_BYTES = 8 << 20  # Of files, in a split that is not its host's only one.
_ITEMS_PER_WORKER = 4
# These bound what is lost with a host, and what the client holds of a map's values.
_MAX_FILE_BYTES = 32 << 20
_MAX_MAP_ITEMS = 1 << 20
# Items travel in Dask's graph, which it wants to be small.
MAX_ITEM_BYTES = 4 << 20
MAX_SPLITS = 1 << 16


class InputSplit(NamedTuple):
    source: job_pb2.Source
    items: int
    after: Hashable | None = None
    """The key of the task whose batches complete `source`."""


class Splitter(NamedTuple):
    kind: "job_pb2.JobKind"
    hosts: int
    workers: int
    """Of each host."""
    asked: int | None
    """The option `shares`."""

    def cut_range(self, numbers: job_pb2.Range) -> Iterator[InputSplit]:
        for first, end in _evenly(numbers.count, self._splits_for(numbers.count)):
            start = numbers.start + numbers.step * first
            part = job_pb2.Range(start=start, step=numbers.step, count=end - first)
            yield InputSplit(job_pb2.Source(range=part), part.count)

    def cut_items(self, items: job_pb2.Items) -> Iterator[InputSplit]:
        """A block that a cut runs through goes to both sides."""
        counts = [block.count for block in items.blocks]
        for stretch in _stretches(counts, self._splits_for(sum(counts))):
            source, size = job_pb2.Source(), 0
            for place, (number, start, end) in enumerate(stretch, 1):
                payload, after = items.blocks[number].list, counts[number] - end
                source.items.blocks.add(list=payload, before=start, count=end - start, after=after)
                size += len(payload.data.embedded)
                if size >= MAX_ITEM_BYTES or place == len(stretch):
                    yield InputSplit(source, sum(block.count for block in source.items.blocks))
                    source, size = job_pb2.Source(), 0

    def cut_files(self, files: job_pb2.Files) -> Iterator[job_pb2.Files]:
        """By bytes alone. Where their records start, and how many they have, is not known yet."""
        options = job_pb2.Files()
        options.CopyFrom(files)
        options.ClearField("files")
        sizes = [max(file.size, 1) for file in files.files]  # An empty one may be an error.
        each = _PER_HOST[self.kind]
        if self.kind == job_pb2.JOB_KIND_MAP_REDUCE:
            each = min(each, max(sum(sizes) // (_MIN_SHUFFLED_BYTES * self.hosts), 1))
        wanted = max(each * self.hosts, -(-sum(sizes) // _MAX_FILE_BYTES))
        for stretch in _stretches(sizes, self.asked or wanted):
            part = job_pb2.Files()
            part.CopyFrom(options)
            for number, start, end in stretch:
                part.files.append(files.files[number])
                part.files[-1].extent.CopyFrom(job_pb2.File.Extent(start=start, end=end))
            yield part

    def _splits_for(self, items: int) -> int:
        # A split with fewer items would leave some of its host's workers idle.
        full = items // (_ITEMS_PER_WORKER * self.workers * self.hosts)
        wanted = min(max(full, 1), _PER_HOST[self.kind]) * self.hosts
        if self.kind == job_pb2.JOB_KIND_MAP:
            wanted = max(wanted, -(-items // _MAX_MAP_ITEMS))
        return self.asked or wanted


def _evenly(total: int, count: int) -> Iterator[tuple[int, int]]:
    count = min(count, total, MAX_SPLITS)
    return itertools.pairwise(total * cut // max(count, 1) for cut in range(count + 1))


def _stretches(sizes: Sequence[int], count: int) -> Iterator[list[tuple[int, int, int]]]:
    """Cuts things that lie end to end. A piece is a thing's number, and a start and end in it."""
    number = base = 0
    for position, end in _evenly(sum(sizes), count):
        stretch = []
        while position < end:
            stop = min(end, base + sizes[number])
            stretch.append((number, position - base, stop - base))
            position = stop
            if stop == base + sizes[number]:
                number, base = number + 1, stop
        yield stretch
