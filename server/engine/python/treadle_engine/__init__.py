"""The engine's Python half. Its C++ calls the names that are listed here."""

import faulthandler
import sys
from sys import _is_gil_enabled as is_gil_enabled

from treadle._pickling import Pickled, code, dump
from treadle_host import environment, launch
from treadle_host.failures import Interrupted, dump_or_none

from . import _native
from .belongings import Belongings
from .pairs import NAN_KEY, as_pair, iterate_pairs, note_key, unusable_key
from .runners import Runner
from .scope import context_for
from .text_file import TextFile

__all__ = [
    "NAN_KEY",
    "Belongings",
    "Interrupted",
    "Pickled",
    "TextFile",
    "as_pair",
    "context_for",
    "dump",
    "dump_or_none",
    "is_gil_enabled",
    "iterate_pairs",
    "main",
    "note_key",
    "runner",
    "unusable_key",
]

runner: Runner


def main() -> None:
    """Serves the daemon that started this process, as server/wire/launch.h describes."""
    global runner
    daemon_pid, workers, blobs, scratch, *runtime = sys.argv[1:]
    del sys.argv[1:]
    _native.bind_to_daemon(int(daemon_pid))
    faulthandler.enable(launch.LAST_WORDS_FD, all_threads=False, c_stack=False)
    if runtime:
        runner, description = _start_runtime(blobs, scratch, runtime[0], int(workers))
    else:
        from . import hooks

        hooks.install()
        code.show_lines = True
        runner, description = Runner(blobs, scratch), environment.describe()
    _native.serve(int(workers), blobs, scratch, description)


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
