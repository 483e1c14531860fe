"""Gives each worker of a job its own copy of what Python keeps for the whole process.

The copies are in `treadle._worker_state.STATE`. What has no such copy cannot be changed by a job
that shares its process.
"""

import _treadle_engine
from treadle_host import imports

from . import definitions, environment, output, process_limits, refusals, warning_filters


def install() -> None:
    imports.install(defer_interrupts=_treadle_engine.defer_interrupts)
    definitions.install()
    environment.install()
    output.install()
    process_limits.install()
    refusals.install()
    warning_filters.install()
