"""Has each job know the processes that it starts, so that they can end with it."""

import os
from types import ModuleType
from typing import Any

from ..hooks import after, replace


def install() -> None:
    for name in ("fork", "posix_spawn", "posix_spawnp"):
        after(os, name, lambda job, _, pid: job.adopt(pid))
    after(os, "forkpty", lambda job, _, result: job.adopt(result[0]))
    replace(os, "system", _system)


def _system(command: Any) -> int:
    """os.system, but with a child that the job knows of while it runs."""
    return os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", command], os.environ), 0)[1]


def _patch_subprocess(module: ModuleType) -> None:
    after(module.Popen, "__init__", lambda job, args, _: job.adopt(args[0].pid))


def patch_process(module: ModuleType) -> None:
    # Not the fork server or the resource tracker, which serve every job.
    after(module.BaseProcess, "start", lambda job, args, _: job.adopt(args[0].pid))


PATCHES = {
    "subprocess": _patch_subprocess,
    "multiprocessing.process": patch_process,
}
