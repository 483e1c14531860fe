"""The work on a shared array. Workers import this, so it needs nothing but NumPy."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
_KEPT: list[Array] = []


def keep(array: Array) -> None:
    _KEPT.append(array)


def scan(array: Array, start: int) -> float:
    return float(array[start:].sum())


def scan_kept(start: int) -> float:
    return scan(_KEPT[0], start)
