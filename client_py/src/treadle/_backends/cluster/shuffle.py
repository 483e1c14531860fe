"""Brings each partition's pieces from all the splits to the task that merges it.

A task for each pair of a split and a merge would make the graph quadratic. So no task's output is
cut more than FAN ways: with more merges than that, the pieces are pooled and cut again.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence

from treadle._errors import TreadleError
from treadle._status import to_status
from treadle.v1 import job_pb2

from .messages import Outcome, Pieces

FAN = 16

AddTask = Callable[..., Hashable]
"""Takes the name of a function here, its inputs' keys, and its other arguments. Returns its key."""


def route(
    sources: Sequence[Hashable], merges: Sequence[range], add: AddTask, method: str = "cut"
) -> list[list[Hashable]]:
    """The inputs of each merge. `merges` are their partitions, in order."""
    step = 1
    while step * FAN < len(merges):
        step *= FAN
    groups = [merges[at : at + step] for at in range(0, len(merges), step)]
    inputs: list[list[Hashable]] = []
    for group in groups:
        picked = [add(method, [it], group[0].start, group[-1].stop) for it in sources]
        if len(group) == 1:
            inputs.append(picked)
        else:
            pooled = [add("pool", picked[at : at + FAN]) for at in range(0, len(picked), FAN)]
            inputs += route(pooled, group, add, "pick")
    return inputs


def balance(sizes: Sequence[int], count: int) -> list[range]:
    """Cuts the partitions into at most `count` stretches of about equal bytes, and none of none."""
    total, cuts, reached = sum(sizes), [0], 0
    for partition, before in enumerate(itertools.accumulate(sizes, initial=0)):
        if partition < len(sizes) and sizes[partition]:
            place = (2 * before + sizes[partition]) * count // (2 * total)
            if place > reached and before:
                cuts.append(partition)
            reached = place
    return [range(*each) for each in itertools.pairwise([*cuts, len(sizes)])] if total else []


def cut(start: int, stop: int, split: Outcome) -> Pieces:
    require_success(split)
    return pick(start, stop, split["pieces"])


def pick(start: int, stop: int, pieces: Pieces) -> Pieces:
    return {partition: each for partition, each in pieces.items() if start <= partition < stop}


def pool(*inputs: Pieces) -> Pieces:
    pooled: Pieces = {}
    for pieces in inputs:
        for partition, each in pieces.items():
            pooled.setdefault(partition, []).extend(each)
    return pooled


def require_success(outcome: Outcome) -> None:
    """The client has seen it succeed, but Dask runs it again if the worker that held it is lost."""
    job = job_pb2.Job.FromString(outcome["summary"]["job"])
    if job.state != job_pb2.JOB_STATE_SUCCEEDED:
        raise TreadleError(
            f"work that was lost with a host failed when it ran again: {to_status(job).error}"
        )
