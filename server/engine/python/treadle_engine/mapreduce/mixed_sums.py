"""A key's sum that has both numbers, which are added natively and in no order, and other values."""

import contextlib
import copy
import numbers
from typing import Any

from treadle_host.failures import brief

from .spilled import dump_spilled


def add_numbers(total: Any, others: Any) -> Any:
    """Raises if the place of the numbers among the others would matter."""
    if isinstance(others, numbers.Number) or type(others).__module__ == "numpy":
        return total + others
    try:
        spare = copy.deepcopy(others)  # Its `__add__` may change it.
    except Exception:
        spare = others
    try:
        before = total + others
    except Exception:
        return spare + total
    try:
        after = spare + total
    except Exception:  # It has `__radd__` only so that a sum may start from 0.
        return before
    if _are_same(before, after):
        return before
    raise TypeError(
        f"adding {brief(total)} before a {type(others).__name__} differs from adding it after, and "
        "operator.add sums numbers out of their order; pass combine=lambda a, b: a + b"
    )


def _are_same(a: Any, b: Any) -> bool:
    with contextlib.suppress(Exception):  # As with arrays, the answer may be no single bool.
        if a == b:
            return True
    return dump_spilled(a, "a sum") == dump_spilled(b, "a sum")
