"""Checks that this Python suits its task. Even an old one must get far enough to say that."""

import os
import sys
from typing import NoReturn

# See server/wire/launch.h.
CRASH_OUTPUT_FD = 5
PROCESS_FLAG = "--worker-process"

_PACKAGES = os.path.dirname(os.path.dirname(__file__))
FOLDERS = (_PACKAGES + "-process", _PACKAGES)
"""Those of the extensions for worker processes, and of the modules that run jobs."""


def main() -> None:
    free_threaded = "t" in sys.abiflags
    this = f"it is Python {sys.version.split()[0]}{'t' if free_threaded else ''}"
    is_engines_own = free_threaded and sys.version_info[:2] == (3, 14)
    if sys.argv[1:2] == [PROCESS_FLAG]:
        is_known = (3, 10) <= sys.version_info[:2] <= (3, 14) and not sys.abiflags
        if sys.implementation.name != "cpython" or not (is_known or is_engines_own):
            refuse(f"{this}, and a worker process needs CPython 3.10 to 3.14, or 3.14t")
        del sys.argv[1:]
        sys.path.insert(0, FOLDERS[0])
    elif not is_engines_own:
        refuse(f"{this}, and the engine needs free-threaded 3.14; for any other, see --runtime")
    if is_engines_own and sys.version_info < (3, 14, 4):
        refuse(f"{this}, and the engine needs 3.14.4 or later")
    try:
        from treadle_engine import main
    except ImportError as error:
        refuse(f"it cannot import what it needs: {error}")
    main()


def refuse(cause: str) -> NoReturn:
    os.write(CRASH_OUTPUT_FD, cause.encode(errors="replace"))
    os._exit(1)
