"""The engine's Python half. Its C++ calls the names that are listed here, or in `coroutines`."""

import faulthandler
import importlib
import os
import sys

from treadle._errors import ChanClosed, LimitExceeded, TreadleError
from treadle._pickling import Pickled, code, dump, shared
from treadle_host import current, environment, launch
from treadle_host.failures import Interrupted

from . import _native
from .belongings import Belongings
from .collector import raise_threshold
from .copies import fill_copy, nature_of, take_apart
from .gil import is_gil_enabled
from .mixed_sums import add_numbers
from .pairs import (
    NAN_KEY,
    as_pair,
    drive,
    dump_plain,
    iterate_pairs,
    note_key,
    reload_key,
    unequal_key,
    unusable_key,
)
from .placement import stable_hash
from .routine_reports import FailedRoutine, deadlock, stack_here
from .runners import Runner
from .scope import context_for, current_scope
from .spilled import StoredBatch, dump_spilled, join_values, load_spilled
from .unreadable import Unreadable

__all__ = [
    "NAN_KEY",
    "Belongings",
    "ChanClosed",
    "FailedRoutine",
    "Interrupted",
    "LimitExceeded",
    "Pickled",
    "StoredBatch",
    "TreadleError",
    "Unreadable",
    "add_numbers",
    "as_pair",
    "context_for",
    "current_scope",
    "deadlock",
    "drive",
    "dump",
    "dump_plain",
    "dump_spilled",
    "fill_copy",
    "is_gil_enabled",
    "iterate_pairs",
    "join_values",
    "load_spilled",
    "main",
    "nature_of",
    "note_key",
    "raise_threshold",
    "reload_key",
    "runner",
    "stable_hash",
    "stack_here",
    "take_apart",
    "unequal_key",
    "unusable_key",
]

runner: Runner
stop_grace: float


def __getattr__(name: str) -> object:
    """Importing asyncio would double an engine's start."""
    if name not in ("await_here", "run_coroutine"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(".coroutines", __name__), name)


def main() -> None:
    """Serves the daemon that started this process, as server/wire/launch.h describes."""
    global runner, stop_grace
    daemon_pid, workers, blobs, scratch, local_socket = sys.argv[1:6]
    table_bytes, memory_limit, checkpoint_seconds = sys.argv[6:9]
    spin, cores, max_input, grace, *kind = sys.argv[9:]
    stop_grace = float(grace)
    del sys.argv[1:]
    _native.bind_to_daemon(int(daemon_pid))
    faulthandler.enable(launch.LAST_WORDS_FD, all_threads=False, c_stack=False)
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "fallback"))
    if kind[:1] == ["runtime"]:
        runner, description = _start_runtime(blobs, scratch, kind[1], int(workers))
    else:
        _prepare_for_jobs(blobs, local_socket)
        runner, description = (
            _start_registry(blobs, scratch, kind[1:])
            if kind
            else (Runner(blobs, scratch), environment.describe())
        )
    memory = int(table_bytes), int(memory_limit), float(checkpoint_seconds)
    limits = *memory, float(spin), int(cores), int(max_input), stop_grace
    _native.serve(
        _native.Settings(int(workers), blobs, scratch, local_socket, *limits, description)
    )


def _prepare_for_jobs(blobs: str, local_socket: str) -> None:
    from . import hooks

    def client(scope: _native.Scope) -> object:
        from .nested import client_for

        return client_for(scope, local_socket)

    hooks.install()
    code.show_lines = True
    shared.blob_folder = blobs
    current.equip(_native.Scope, client)


def _start_registry(blobs: str, scratch: str, modules: list[str]) -> tuple[Runner, str]:
    from .registry import Registry

    try:
        registry = Registry(blobs, scratch, modules)
    except BaseException as error:
        launch.refuse(f"{type(error).__name__}: {error}")
    return registry, environment.describe(registry.functions)


def _start_runtime(blobs: str, scratch: str, python: str, workers: int) -> tuple[Runner, str]:
    from .child import Failed
    from .relay import Relay

    try:
        relay = Relay(blobs, scratch, python, workers)
    except Failed as failure:
        launch.refuse(failure.description.traceback or failure.description.message)
    except OSError as error:
        launch.refuse(error.strerror or str(error))
    return relay, relay.environment
