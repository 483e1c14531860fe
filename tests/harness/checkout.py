"""Where the checkout keeps its build and its environments."""

import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(shutil.which("treadled")).parent.parent


def older_python(version):
    """It has the client, NumPy and an IPython kernel. `make test` sets it up."""
    return str(ROOT / ".envs" / f"py{version}" / "bin" / "python")
