"""The engine's Python. Its folders match those of the C++, but `asyncio/` has two: `coroutines`
for a job's own coroutine, and `parallel` for the parallel loop."""

import faulthandler
import os
import sys
from typing import NoReturn

import _treadle_engine
from treadle._pickling import code, shared
from treadle_host import current, environment, launch

from .core.gil import is_gil_enabled
from .runners.runner import Runner

__all__ = ["is_gil_enabled", "main"]  # `treadle doctor` calls the first.


def main() -> None:
    """Serves the daemon that started this process, as server/wire/launch.h describes."""
    _treadle_engine.start()
    config = _treadle_engine.config()
    faulthandler.enable(launch.CRASH_OUTPUT_FD, all_threads=False, c_stack=False)
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "fallback"))
    if config.runtime_python is not None:
        _serve_runtime(config, config.runtime_python)
    _prepare_for_jobs(config)
    if config.registered_modules:
        _serve_registry(config)
    _treadle_engine.serve(Runner(config), environment.describe())


def _prepare_for_jobs(config: _treadle_engine.Config) -> None:
    from . import hooks

    def client(scope: _treadle_engine.Scope) -> object:
        from .core.nested import client_for

        return client_for(scope, config.local_socket)

    hooks.install()
    code.show_lines = True
    shared.blob_folder = config.blob_folder
    current.add_properties(_treadle_engine.Scope, client)


def _serve_registry(config: _treadle_engine.Config) -> NoReturn:
    from .runners.registry import Registry

    try:
        registry = Registry(config)
    except BaseException as error:
        launch.refuse(f"{type(error).__name__}: {error}")
    _treadle_engine.serve(registry, environment.describe(registry.functions))


def _serve_runtime(config: _treadle_engine.Config, python: str) -> NoReturn:
    from .runners.child import Failed
    from .runners.relay import Relay

    try:
        relay = Relay(config, python)
    except Failed as failure:
        launch.refuse(failure.description.traceback or failure.description.message)
    except OSError as error:
        launch.refuse(error.strerror or str(error))
    _treadle_engine.serve(relay, relay.environment)
