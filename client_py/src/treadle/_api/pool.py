"""A daemon that takes the place of a process pool.

It starts, and so does its first process, while this one imports the rest of the client. So whatever
is imported at the top of this module, or of those that import it, adds to every program's launch.
"""

import contextlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from treadle._backends.runtimes import THREADS, can_be_worker, own_command
from treadle._typing import StrPath

from .daemon_process import DaemonProcess

if TYPE_CHECKING:
    from .client import Client

# A pool's processes keep what their initializer has made, and may take their time to exit.
_POOL_FLAGS = {
    "recycle_size": "1024T",
    "engine_idle": 10**7,
    "bystander_grace": 60,
    "log_level": "warning",
}


def stand_in(
    workers: int | None, runtime: StrPath | bool | None, flags: dict[str, Any], *, by_name: bool
) -> "Client":
    """With `by_name`, a script's functions are those that the workers get by importing it."""
    if runtime is None:
        # Those flags are about the threads.
        runtime = can_be_worker() and not flags.keys() & {"python", "gil"}
    if runtime is True:
        return _in_own_python({**_POOL_FLAGS, **flags, "workers": workers}, by_name)

    from .local import local, with_runtime

    if runtime is False or runtime == THREADS:
        return local(workers, runtime=THREADS, **flags)
    named = runtime if isinstance(runtime, Mapping) else {"pool": runtime}
    return with_runtime(local(workers, runtime=named, **flags), next(iter(named)))


def _in_own_python(flags: dict[str, Any], by_name: bool) -> "Client":
    data_dir = flags.pop("data_dir", None)
    include, exclude = flags.pop("include", ()), flags.pop("exclude", ())
    with contextlib.ExitStack() as descriptors:
        output = [_copy_of(each) for each in (1, 2)]
        for each in output:
            descriptors.callback(os.close, each)
        flags |= {"pool_output": "{},{}".format(*output), "pool_python": own_command()}
        daemon = DaemonProcess(data_dir, flags, output)
    with daemon.stopping_on_error():
        from treadle._bundles.client_state import PoolStateReader

        from .local import client_of, with_runtime

        state = PoolStateReader(uses_workers_script=by_name)
        return with_runtime(client_of(daemon, state, include, exclude), True)


def _copy_of(descriptor: int) -> int:
    import fcntl  # Windows has none.

    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    except OSError:  # It has been closed.
        return os.open(os.devnull, os.O_WRONLY)
