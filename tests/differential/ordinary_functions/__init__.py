"""Functions that users might write, each with its items, for test_differential.py.

To add one, put `@over(item, ...)` above it. Its result must not depend on which items its worker
had before. This package also travels to the engine as a user's own, under another name, so its
imports are relative and it imports no test code.
"""

from . import callables, everyday, failures, mutation, process_state, values
from .cases import CASES

__all__ = ["CASES", "callables", "everyday", "failures", "mutation", "process_state", "values"]
