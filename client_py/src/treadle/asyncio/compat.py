"""For libraries that import `asyncio` themselves."""

import importlib
import sys

from treadle.routines._native import HAS_FIBERS

from ._names import refuse

__all__ = ["install"]


def install() -> None:
    """Makes the package `asyncio` parallel, until the job ends. It needs `isolated=True`."""
    if not HAS_FIBERS:
        refuse()
    importlib.import_module("treadle_engine.parallel.compat").install(sys._getframe(1).f_globals)
