"""What the tests of several folders share. The fixtures are in tests/conftest.py.

The names below serve most tests. Import the other modules by name.
"""

from tests.harness.checkout import BUILD, ROOT, older_python
from tests.harness.confinement import (
    WITHOUT_PRIVILEGE,
    inside_mount,
    needs_namespaces,
    on_a_small_disk,
)
from tests.harness.daemon import IS_LOCAL, NEVER_KILLS, Daemon, needs_lane, refusal
from tests.harness.gate import Gate, spin, workers_are_free
from tests.harness.programs import Script, python, run, write_files
from tests.harness.waiting import PATIENCE, ends, eventually

__all__ = [
    "BUILD",
    "IS_LOCAL",
    "NEVER_KILLS",
    "PATIENCE",
    "ROOT",
    "WITHOUT_PRIVILEGE",
    "Daemon",
    "Gate",
    "Script",
    "ends",
    "eventually",
    "inside_mount",
    "needs_lane",
    "needs_namespaces",
    "older_python",
    "on_a_small_disk",
    "python",
    "refusal",
    "run",
    "spin",
    "workers_are_free",
    "write_files",
]
