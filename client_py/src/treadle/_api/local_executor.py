"""An executor with a daemon of its own."""

from collections.abc import Callable, Sequence
from typing import Any

from treadle._typing import StrPath

from .executor.daemon_executor import DaemonExecutor
from .pool import stand_in


class Executor(DaemonExecutor):
    """A `ProcessPoolExecutor` whose workers are those of a private daemon.

    Args:
        max_workers: How many workers it has. By default, one for each core.
        mp_context: Is accepted, and has no effect.
        initializer: Each worker calls it before its first task. By default there is none.
        initargs: Its arguments.
        max_tasks_per_child: Must be None; pass `recycle_size=` instead.
        runtime: Where the tasks run. By default that is processes of this Python, as with True.
            Or "threads", or the path of another Python.
        **flags: As for `treadle.local()`.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Sequence[Any] = (),
        *,
        max_tasks_per_child: None = None,
        runtime: StrPath | bool | None = None,
        **flags: Any,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if max_tasks_per_child is not None:
            raise ValueError("workers are not replaced by count; pass recycle_size= instead")
        client = stand_in(max_workers, runtime, flags, by_name=True)
        try:
            super().__init__(client._server, client._options, initializer, initargs, client.close)
        except BaseException:
            client.close()
            raise
