"""Treadle's server, as pip installs it. `treadle.local()` finds it through `TREADLED`."""

import os
import sys
from pathlib import Path
from typing import NoReturn

TREADLED = Path(__file__).parent / "root" / "bin" / "treadled"


def main() -> NoReturn:
    os.execv(TREADLED, [str(TREADLED), *sys.argv[1:]])
