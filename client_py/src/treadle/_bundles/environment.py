"""The variables that a daemon of this process's own, and its jobs, take over."""

import os

# A shared daemon's settings, and a path to packages that are built for the caller's Python.
_NOT_FOR_JOBS = ("TREADLE_", "PYTHONPATH")


def environment_for_jobs() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_NOT_FOR_JOBS)}
