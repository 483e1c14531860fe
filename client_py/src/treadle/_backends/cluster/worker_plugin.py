"""The only code of ours that Dask itself has to load.

It is defined inside a function so that it travels by value, and it names nothing of Treadle's. So
the scheduler needs no Treadle, and a worker that lacks it, or has another, can say so.
"""

import asyncio
import importlib
import logging
import time
from typing import Any, NamedTuple

import distributed

PLUGIN = "treadle"
_REPLACEMENT_SECONDS = 30


class Plugins(NamedTuple):
    plugin: Any
    """Takes the daemon's settings. It keeps a `Host` on each worker."""
    broadcast: Any
    """Takes bytes. Dask hands a plugin to each worker once, those that come later included."""
    sweeper: Any
    """The scheduler's plugin, which withdraws the broadcasts of a client that has gone."""
    perform: Any
    """A task: takes Treadle's version, the name of a method of `Host`, and its arguments."""
    ask: Any
    """The same, for `Client.run`."""
    settings: Any
    """For `Client.run`: those that the worker's plugin has, if it has one."""


def _define() -> Plugins:
    class Plugin(distributed.WorkerPlugin):  # type: ignore[misc]
        def __init__(self, settings: dict[str, Any]) -> None:
            self.settings = settings
            self.host: Any = None
            self.version = self.fault = ""

        async def setup(self, worker: Any) -> None:
            """It does not raise, which would keep a new worker from its other work."""
            self.worker = worker
            try:
                self.version = importlib.import_module("treadle").__version__
                self.host = importlib.import_module("treadle.dask._host").Host(
                    worker, self.settings
                )
                await asyncio.to_thread(self.host.describe)
            except Exception as error:
                self.fault = f"{type(error).__name__}: {error}"
                logging.getLogger("distributed.worker").warning("Treadle: %s", self.fault)

        async def teardown(self, worker: Any) -> None:
            if self.host is not None:
                await asyncio.to_thread(self.host.close)

        def transition(self, key: object, start: str, finish: str, **rest: object) -> None:
            if finish in ("released", "cancelled") and self.host is not None:
                self.host.abandon(key)

        def find(self, version: str, method: str) -> Any:
            where = f"the Dask worker {self.worker.address}"
            if self.version not in ("", version):
                raise ImportError(f"{where} has Treadle {self.version}, and this client {version}")
            if self.host is None:
                raise ImportError(f"{where} has no Treadle that it can import ({self.fault})")
            return getattr(self.host, method)

    class Broadcast(distributed.WorkerPlugin):  # type: ignore[misc]
        def __init__(self, data: bytes) -> None:
            self.data = data

    class Sweeper(distributed.SchedulerPlugin):  # type: ignore[misc]
        name, idempotent = PLUGIN, True

        def remove_client(self, scheduler: Any, client: str) -> None:
            for name in scheduler.worker_plugins:
                if name.startswith(f"treadle-{client}-"):
                    scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)

    def call(worker: Any, version: str, method: str, *args: Any) -> Any:
        # While the settings are being replaced there is no plugin, and Dask tells nobody when.
        deadline = time.monotonic() + _REPLACEMENT_SECONDS
        while (plugin := worker.plugins.get(PLUGIN)) is None:
            if time.monotonic() > deadline:
                raise ImportError(f"the Dask worker {worker.address} has lost Treadle's plugin")
            time.sleep(0.02)
        try:
            return plugin.find(version, method)(*args)
        except Exception as error:
            error.__cause__ = error.__context__ = None  # Those of gRPC do not pickle.
            raise

    def perform(version: str, method: str, *args: Any) -> Any:
        return call(distributed.get_worker(), version, method, *args)

    async def ask(version: str, method: str, *args: Any, dask_worker: Any) -> Any:
        return await asyncio.to_thread(call, dask_worker, version, method, *args)

    def settings(dask_worker: Any) -> Any:
        plugin = dask_worker.plugins.get(PLUGIN)
        return plugin and plugin.settings

    return Plugins(Plugin, Broadcast, Sweeper, perform, ask, settings)


PLUGINS = _define()
