"""Checks that this Python suits its task. Even an old one must get far enough to say that."""

import os
import sys
from typing import NoReturn

# See server/wire/launch.h. A runtime's worker gets the same from its engine.
SOCKET_FD = 3
CRASH_OUTPUT_FD = 5
WORKER_FLAG = "--worker"


def main() -> None:
    is_worker = sys.argv[1:2] == [WORKER_FLAG]
    free_threaded = "t" in sys.abiflags
    this = f"it is Python {sys.version.split()[0]}{'t' if free_threaded else ''}"
    if is_worker and sys.version_info < (3, 10):
        refuse(f"{this}, and a runtime needs 3.10 or later")
    if not is_worker and not (sys.version_info[:2] == (3, 14) and free_threaded):
        refuse(f"{this}, and the engine needs free-threaded 3.14; for any other, see --runtime")
    if not is_worker and sys.version_info < (3, 14, 4):
        refuse(f"{this}, and the engine needs 3.14.4 or later")
    try:
        if is_worker:
            from .worker import main
        else:
            from treadle_engine import main
    except ImportError as error:
        refuse(f"it cannot import what it needs: {error}")
    main()


def refuse(cause: str) -> NoReturn:
    os.write(CRASH_OUTPUT_FD, cause.encode(errors="replace"))
    os._exit(1)
