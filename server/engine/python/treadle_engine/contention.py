"""Spares workers from contending for the reference counts of a module's lookup tables."""

import dis
import gc
import re
import sys
import types

from ._native import defer_counting

_TABLES = (dict, list, set, frozenset, re.Pattern)


def share_globals(function: object) -> None:
    """Those that an imported function names. One that travels has its own copy of them."""
    if not isinstance(function, types.FunctionType):
        return
    # Only the collector frees what is deferred, so it is not for what will be replaced.
    if dis.opmap["STORE_GLOBAL"] in function.__code__.co_code[::2]:
        return
    names = function.__globals__
    if getattr(sys.modules.get(function.__module__), "__dict__", None) is not names:
        return
    for name in function.__code__.co_names:
        if type(value := names.get(name)) in _TABLES and gc.is_tracked(value):
            defer_counting(value)
