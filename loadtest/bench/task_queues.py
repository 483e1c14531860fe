"""Huey, Dramatiq and Celery, set to sync every job and tuned for short ones.

As a program, it runs a queue's workers: python -m loadtest.bench.task_queues KIND STORE POLL
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from loadtest import workloads

from .harness import WORKERS

VALKEY = Path(__file__).parents[2] / ".envs/valkey/bin/valkey-server"
PATIENCE = 60
PREFETCH = 64
# Polling often shortens a round trip, but takes time from a busy queue. So both are tried.
POLLS = (0.001, 0.01)


class Queue(NamedTuple):
    submit: Callable[[int], Any]
    """Stores a no-op job, and returns its handle."""
    result: Callable[[Any], object]
    running: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    """Its workers run only inside this, so that their polling does not slow a rival."""


class App(NamedTuple):
    queue: Queue
    work: Callable[[], object]
    processes: int = 1
    """How many must call `work`, for WORKERS in all."""


def huey_app(path: str, poll: float) -> App:
    from huey import SqliteHuey

    huey = SqliteHuey(filename=path, fsync=True, timeout=PATIENCE)

    def result(handle: Any) -> object:
        # Without `preserve`, reading a result deletes it, which takes another sync.
        return handle.get(blocking=True, timeout=PATIENCE, max_delay=poll, preserve=True)

    def work() -> None:
        polling = {"initial_delay": poll, "max_delay": poll, "backoff": 1}
        huey.create_consumer(workers=WORKERS, worker_type="process", **polling).run()

    return App(Queue(huey.task()(workloads.noop), result), work)


def dramatiq_app(url: str, poll: float) -> App:
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker
    from dramatiq.results import Results
    from dramatiq.results.backends import RedisBackend

    broker, backend = RedisBroker(url=url), RedisBackend(url=url)
    broker.add_middleware(Results(backend=backend))
    actor = dramatiq.actor(workloads.noop, broker=broker, store_results=True)

    def result(message: Any) -> object:
        return message.get_result(backend=backend, block=True, timeout=PATIENCE * 1000)

    def work() -> None:
        broker.emit_after("process_boot")
        # It sleeps for between half of this timeout and all of it, in whole milliseconds.
        dramatiq.Worker(broker, worker_threads=1, worker_timeout=round(poll * 2000)).start()
        threading.Event().wait()

    return App(Queue(actor.send, result), work, processes=WORKERS)


def celery_app(url: str, poll: float) -> App:
    """Its workers and its client block on the broker, so nothing polls."""
    from celery import Celery

    celery = Celery(broker=url, backend=url)
    celery.conf.update(task_acks_late=True, worker_prefetch_multiplier=PREFETCH)
    task = celery.task(workloads.noop)

    def work() -> None:
        alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        celery.worker_main(["--quiet", "worker", f"--concurrency={WORKERS}", *alone])

    return App(Queue(task.delay, lambda handle: handle.get(PATIENCE, interval=poll)), work)


APPS = {"huey": huey_app, "dramatiq": dramatiq_app, "celery": celery_app}


@contextlib.contextmanager
def _process_group(*command: object, **environment: str) -> Iterator[int]:
    arguments, env = list(map(str, command)), os.environ | environment
    with subprocess.Popen(arguments, env=env, stdout=subprocess.DEVNULL, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            os.killpg(leader.pid, signal.SIGKILL)


@contextlib.contextmanager
def _valkey(folder: str) -> Iterator[str]:
    """Yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    durable = ["--dir", folder, "--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    with _process_group(VALKEY, "--bind", host, "--port", port, *durable):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with contextlib.suppress(ConnectionRefusedError):
                socket.create_connection((host, port)).close()
                break
            time.sleep(0.01)
        else:
            raise SystemExit("Valkey did not start")
        yield f"redis://{host}:{port}"


@contextlib.contextmanager
def _started(kind: str, store: str, poll: float) -> Iterator[Queue]:
    app = APPS[kind](store, poll)
    command = [sys.executable, "-m", __name__, kind, store, poll]
    settings = {"dramatiq_queue_prefetch": str(PREFETCH), "C_FORCE_ROOT": "1"}
    with contextlib.ExitStack() as stack:
        groups = [
            stack.enter_context(_process_group(*command, **settings)) for _ in range(app.processes)
        ]

        @contextlib.contextmanager
        def running() -> Iterator[None]:
            for group in groups:
                os.killpg(group, signal.SIGCONT)
            app.queue.result(app.queue.submit(0))
            yield
            for group in groups:
                os.killpg(group, signal.SIGSTOP)

        with running():
            pass
        yield app.queue._replace(running=running)


@contextlib.contextmanager
def all_started(folder: str) -> Iterator[dict[str, Queue]]:
    """Each has its own store in that folder."""
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(_valkey(folder))
        setups = {"Celery": ("celery", f"{url}/0", POLLS[0])}
        for number, poll in enumerate(POLLS, 1):
            polling = f"polling every {poll * 1000:g} ms"
            setups[f"Huey, {polling}"] = "huey", f"{folder}/huey{number}.db", poll
            setups[f"Dramatiq, {polling}"] = "dramatiq", f"{url}/{number}", poll
        yield {name: stack.enter_context(_started(*setups[name])) for name in sorted(setups)}


if __name__ == "__main__":
    APPS[sys.argv[1]](sys.argv[2], float(sys.argv[3])).work()
