"""Chooses what each cell of a row shows, when it may cover any number of spans."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

Stretch = tuple[float, float, str]
"""Its start and end, in cells from the left, and its kind."""

UNRECORDED = "unrecorded"

_SLIVER = 1e-6


def choose(
    stretches: Iterable[Stretch], width: int, *, workers: int = 1, work: Collection[str] = ()
) -> list[str]:
    """A kind for each cell, for a row that stands for so many workers.

    A cell shows a kind that occurs in it. What it leaves out is owed to the cells after it, so
    each kind gets its share of every part of the row, to within a cell or two. A row that has
    any of the kinds in `work` shows one of them, however brief it was.
    """
    mixes = _mix(stretches, width, workers)
    owed: defaultdict[str, float] = defaultdict(float)
    row = []
    for mix in mixes:
        for kind, share in mix.items():
            owed[kind] += share
        row.append(max(mix, key=owed.__getitem__))
        owed[row[-1]] -= 1
    if not any(kind in work for kind in row):
        _show_most(row, mixes, work)
    return row


def _mix(stretches: Iterable[Stretch], width: int, workers: int) -> list[dict[str, float]]:
    """Each kind's share of each cell."""
    mixes: list[dict[str, float]] = [defaultdict(float) for _ in range(width)]
    for start, end, kind in stretches:
        for cell in range(max(int(start), 0), min(int(end) + 1, width)):
            if (overlap := min(end, cell + 1) - max(start, cell)) > _SLIVER:
                mixes[cell][kind] += overlap / workers
    for mix in mixes:
        if (rest := 1 - sum(mix.values())) > 0.01:
            mix[UNRECORDED] = rest
    return mixes


def _show_most(row: list[str], mixes: Sequence[dict[str, float]], kinds: Collection[str]) -> None:
    found = [(mix[kind], at, kind) for at, mix in enumerate(mixes) for kind in kinds if kind in mix]
    if found:
        _, at, kind = max(found)
        row[at] = kind
