"""Sends a load to a daemon, and checks and times each answer."""

import contextlib
import dataclasses
import gc
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import treadle

from .load import Load
from .requests import WORKS, Request
from .tally import Tally

Connect = Callable[[], treadle.Client]

_WARM_UP_SIZES = (1_000, 1_000)
_LAST_SPAN_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Run:
    workers: int
    gil: bool
    elapsed: float
    tally: Tally
    timeline: treadle.Timeline

    @property
    def throughput(self) -> float:
        return self.tally.right / self.elapsed


def run(load: Load, client: treadle.Client, connect: Connect | None = None) -> Run:
    """`connect` opens another connection to the client's daemon, if its address is not enough."""
    connect = connect or (lambda: treadle.connect(client.address, timeout=load.timeout))
    driver = _Driver(load, client, connect)
    warm_up = WORKS[load.work].requests(2 * client.workers, _WARM_UP_SIZES, load.seed)
    jobs = [_submit(client, request) for request in warm_up]
    for job in jobs:
        _answer(job, load.timeout)
    warm = _time_after(client, jobs)
    elapsed = driver.drive()
    try:
        timeline = client.timeline(seconds=elapsed + 1, since=warm)
    except treadle.Unavailable as error:
        timeline = treadle.Timeline(missing=f"There is no timeline: {error}")
    return Run(client.workers, client.gil, elapsed, driver.tally, timeline)


def allow_many_connections() -> None:
    """Raises this process's limit on open files, which its daemons inherit."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _time_after(client: treadle.Client, jobs: list[treadle.Job]) -> float | None:
    """By the daemon's clock, which need not agree with ours.

    A worker may end a job's last span after it has sent the outcome, so this waits for that.
    """
    ids, deadline = {job.id for job in jobs}, time.monotonic() + _LAST_SPAN_SECONDS
    while True:
        spans = client.activity(1)
        if time.monotonic() > deadline or not any(it.open and it.job_id in ids for it in spans):
            return max((span.end for span in spans), default=None)


def _submit(client: treadle.Client, request: Request) -> treadle.Job:
    return request.submit(client.options(name="loadtest"))


def _answer(job: treadle.Job, timeout: float) -> object:
    try:
        return job.result(timeout)
    except TimeoutError:
        job.cancel()
        raise


class _Driver:
    """A thread for each client takes the next request, and waits until that is due.

    Latency counts from then, so a request that had to wait for a free client is charged for it.
    """

    def __init__(self, load: Load, client: treadle.Client, connect: Connect) -> None:
        self._load = load
        self._requests = load.requests
        self._shared = client
        self._connect = connect
        self._clients = min(load.clients, load.total)
        self._ready = threading.Barrier(self._clients + 1, action=self._start_the_clock)
        self._stop = threading.Event()
        self._start = 0.0
        self._lock = threading.Lock()
        self._taken = self._clients  # Each starts with the request of its own number.
        self._last_answer = 0.0
        self.tally = Tally()

    def drive(self) -> float:
        """Returns the seconds from the start to the last answer, or the duration if longer."""
        load, tally = self._load, self.tally
        with contextlib.ExitStack() as stack:
            clients = [
                stack.enter_context(self._connect()) if load.own_connections else self._shared
                for _ in range(self._clients)
            ]
            pool = ThreadPoolExecutor(self._clients, "loadtest")
            # Without waiting: after Ctrl-C, it is the closing of the clients that ends the threads.
            stack.callback(pool.shutdown, wait=False)
            stack.callback(self._ready.abort)
            stack.callback(self._stop.set)
            try:
                senders = [pool.submit(self._send_all, *each) for each in enumerate(clients)]
            except RuntimeError as error:
                raise OSError(f"cannot run {self._clients:,} clients: {error}") from None
            gc.collect()
            self._ready.wait()
            for sender in senders:
                sender.result()
        if unsent := load.total - tally.right - tally.wrong - tally.failed:
            tally.add_failed(f"{unsent:,} requests were not sent, as the daemon had gone", unsent)
            return self._last_answer - self._start
        return max(self._last_answer - self._start, load.duration)

    def _start_the_clock(self) -> None:
        self._start = time.perf_counter()

    def _send_all(self, index: int, client: treadle.Client) -> None:
        self._ready.wait()
        self._send(index, lambda: contextlib.nullcontext(client))
        while (index := self._take()) < self._load.total and not self._stop.is_set():
            if self._load.own_connections:
                self._send(index, self._connect)
            else:
                self._send(index, lambda: contextlib.nullcontext(client))

    def _take(self) -> int:
        with self._lock:
            self._taken += 1
            return self._taken - 1

    def _send(
        self,
        index: int,
        open_client: Callable[[], contextlib.AbstractContextManager[treadle.Client]],
    ) -> None:
        request = self._requests[index % len(self._requests)]
        due = self._start + self._load.due(index)
        try:
            with open_client() as client:
                early = due - time.perf_counter()
                if early > 0 and self._stop.wait(min(early, threading.TIMEOUT_MAX)):
                    return
                job = _submit(client, request)
                answer = _answer(job, self._load.timeout)
                now = time.perf_counter()
        except Exception as error:
            now = time.perf_counter()
            self.tally.add_failed(f"request {index} failed: {type(error).__name__}: {error}")
            if isinstance(error, treadle.Unavailable):
                self._stop.set()
        else:
            if answer == request.expected:
                self.tally.add_right(now - due)
            else:
                self.tally.add_wrong(f"request {index} got a wrong answer, from job {job.id}")
        with self._lock:
            self._last_answer = max(self._last_answer, now)
