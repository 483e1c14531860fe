"""What each of asyncio's names is here."""

import asyncio
import importlib
from types import GenericAlias
from typing import NoReturn

from treadle._errors import TreadleError
from treadle.routines._native import HAS_FIBERS

PARALLEL = """
    Barrier BoundedSemaphore Condition Event Future Handle LifoQueue Lock PriorityQueue Queue
    Semaphore Server StreamReader StreamReaderProtocol Task TaskGroup Timeout TimerHandle all_tasks
    as_completed create_task current_task ensure_future gather get_event_loop get_running_loop
    open_connection open_unix_connection run run_coroutine_threadsafe shield sleep start_server
    start_unix_server timeout timeout_at to_thread wait wait_for wrap_future
""".split()  # noqa: SIM905
"""The engine's own."""

SHARED = """
    ALL_COMPLETED AbstractEventLoop AbstractServer BaseProtocol BaseTransport BrokenBarrierError
    BufferedProtocol CancelledError FIRST_COMPLETED FIRST_EXCEPTION IncompleteReadError
    InvalidStateError LimitOverrunError Protocol QueueEmpty QueueFull QueueShutDown ReadTransport
    StreamWriter TimeoutError Transport WriteTransport iscoroutine iscoroutinefunction isfuture
""".split()  # noqa: SIM905
"""The standard library's, which are safe as they are."""


def all_names() -> dict[str, object]:
    engine = importlib.import_module("treadle_engine.parallel") if HAS_FIBERS else None
    names = {name: getattr(engine, name) if engine else _absent(name) for name in PARALLEL}
    # An older Python lacks a few.
    return names | {name: getattr(asyncio, name, None) or _absent(name) for name in SHARED}


def refuse(*_args: object, **_kwargs: object) -> NoReturn:
    raise TreadleError(
        "treadle.asyncio belongs in a job on the threads: use it in a function that you submit, or "
        "in a script that you start with `treadle run`. The client for asyncio is treadle.aio"
    )


def refuse_name(name: str) -> NoReturn:
    if name in (*asyncio.__all__, "subprocess"):
        raise AttributeError(
            f"treadle.asyncio does not support {name}; a job that imports the standard asyncio does"
        )
    raise AttributeError(f"module 'treadle.asyncio' has no attribute {name!r}")


def _absent(name: str) -> type:
    """It pickles by name, and so arrives in a job as the real one."""
    members = {"__new__": refuse, "__class_getitem__": classmethod(GenericAlias)}
    return type(name, (), {"__module__": "treadle.asyncio", **members})
