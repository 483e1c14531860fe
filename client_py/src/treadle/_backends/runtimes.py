"""The runtimes that every daemon has, and what this Python is as one."""

import subprocess
import sys

THREADS = "threads"
CLIENT = "client"


def can_be_worker() -> bool:
    """Whether worker processes can be made of this Python."""
    if sys.platform != "linux" or sys.implementation.name != "cpython" or hasattr(sys, "frozen"):
        return False
    is_known = sys.version_info[:2] <= (3, 14) and not sys.abiflags
    is_engines_kind = sys.abiflags == "t" and (3, 14, 4) <= sys.version_info < (3, 15)
    return bool(sys.executable) and (is_known or is_engines_kind)


def own_command() -> list[str]:
    """This Python's executable, and its options as `multiprocessing` passes them on."""
    return [sys.executable, *vars(subprocess)["_args_from_interpreter_flags"]()]
