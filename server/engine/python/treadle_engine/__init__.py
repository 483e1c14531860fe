"""The engine's Python. Its folders match those of the C++, but `asyncio/` has two: `coroutines`
for a job's own coroutine, and `parallel` for the parallel loop.

Those two, `fibers`, `sharing` and some of `isolation` need free-threaded 3.14. The rest also runs
in worker processes, on any Python from 3.10 on.
"""

import faulthandler
import os
import sys
from typing import Any

import _treadle_engine
from treadle._pickling import code, shared
from treadle_host import current, environment, launch

from .core.gil import is_gil_enabled
from .runners.runner import Runner

__all__ = ["is_gil_enabled", "main"]  # `treadle doctor` calls the first.


def main() -> None:
    """Serves the daemon that started this process, as server/wire/launch.h describes. It returns
    only in a worker process, when that is to exit."""
    _treadle_engine.start()
    config = _treadle_engine.config()
    options: dict[str, Any] = {"c_stack": False} if sys.version_info >= (3, 14) else {}
    faulthandler.enable(launch.CRASH_OUTPUT_FD, all_threads=False, **options)
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "fallback"))
    code.show_lines = True
    shared.blob_folder = config.blob_folder

    def client(scope: _treadle_engine.Scope) -> object:
        from .core.nested import client_for

        return client_for(scope, runner)

    current.add_properties(_treadle_engine.Scope, client)
    runner = _prepare(config)
    _treadle_engine.serve(runner, environment.describe(runner.functions))


def _prepare(config: _treadle_engine.Config) -> Runner:
    if config.runtime:
        from .process import setup

        return setup.prepare_process(config)

    from .runners.threads import ThreadRunner, prepare_threads

    prepare_threads()
    if not config.registered_modules:
        return ThreadRunner(config)

    from .runners.registry import Registry

    try:
        return Registry(config)
    except BaseException as error:
        launch.refuse(f"{type(error).__name__}: {error}")
