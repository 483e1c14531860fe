"""A transport that rides out the daemon's restarts."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakSet, WeakValueDictionary

from treadle._bundles.bundler import Bundler
from treadle._bundles.client_state import StateReader
from treadle._bundles.versions import VersionCheck
from treadle._errors import TreadleError, Unavailable
from treadle.v1 import service_pb2

from .outages import PAUSE, Outages
from .session import Session
from .transport import Request, Transport

if TYPE_CHECKING:
    from treadle._api.job import Job
    from treadle._backends.daemon.byte_stream import Line
    from treadle._backends.lane.dispatcher import Front
    from treadle._backends.lane.io_thread import Keeper

T = TypeVar("T")


def deadline_after(seconds: float | None) -> float | None:
    # gRPC takes a time too far ahead for one in the past.
    if seconds is None or seconds > 1e8:
        return None
    if math.isnan(seconds):
        raise ValueError("a timeout must be a number of seconds, not NaN")
    return time.monotonic() + seconds


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0.0)


class TaskHolder(Protocol):
    """Has tasks that the daemon does not know as jobs."""

    @property
    def queue(self) -> str: ...

    @property
    def session_id(self) -> int:
        """Of the session in which they run."""

    @property
    def is_given_up(self) -> bool:
        """Whether the user has stopped them."""

    def count_unfinished(self) -> int: ...


class Connection:
    """Repeats a call that an outage has cut off, so each must be safe to repeat. Thread-safe.

    `make_request` is called afresh for each try.
    """

    def __init__(
        self,
        transport: Transport,
        bundler: Bundler,
        *,
        first_wait: float,
        outage_limit: float,
        unpickles: bool = True,
    ) -> None:
        self.transport = transport
        self.bundler = bundler
        self.versions = VersionCheck()
        self.state = StateReader()
        self.unmarked_reads: list[str] = []
        """The jobs that have been read, of which the daemon is still to be told."""
        self.is_to_a_daemon = False
        """From outside it: it is neither a job's nor a cluster's."""
        self._outage_limit = outage_limit
        # Whether there is no use in waiting for the daemon.
        self.gone_for_good: Callable[[], bool] = lambda: False
        self.paused_queues: set[str] = set()
        """Those that this client has paused."""
        self.abandoned_jobs: set[str] = set()
        """Those for which a wait has been ended by Ctrl-C."""
        self.unwritten_outputs: dict[str, Job] = {}
        """The jobs with `output=` whose `result()` has not been asked for, by id."""
        self.task_holders: WeakSet[TaskHolder] = WeakSet()
        self.lines: WeakSet[Line] = WeakSet()
        self.dashboard: str | None = None
        self.server: service_pb2.GetServerInfoResponse
        self._ride_out(Outages(transport.address, first_wait, first_wait), None)
        self.unpickles = unpickles and not self.server.registered_only
        self._session: Session | None = None
        self._session_lock = threading.Lock()
        # Of its lanes: the ways in, by options; the threads; and the jobs whose ids are known.
        self.fronts: WeakValueDictionary[str, Front] = WeakValueDictionary()
        self.keepers: set[Keeper] = set()
        self.lane_jobs: WeakValueDictionary[str, Job] = WeakValueDictionary()

    def open_session(self) -> Session:
        return self._repeat(lambda: Session(self.transport))

    def session(self) -> Session:
        """The one that lasts as long as this connection, or its daemon."""
        with self._session_lock:
            if self._session is None or self._session.has_ended:
                self._session = self.open_session()
            return self._session

    @property
    def session_id(self) -> int:
        """Zero if it has none."""
        return 0 if self._session is None or self._session.has_ended else self._session.id

    def close_lanes(self) -> None:
        for front in list(self.fronts.values()):
            front.close()

    def environment(self, runtime: str) -> service_pb2.Environment:
        """The Python that runs this runtime's jobs; for "", the engine's."""
        for is_fresh in (False, True):
            if is_fresh:  # The daemon may have been restarted with other flags.
                self.server = self.call("GetServerInfo", service_pb2.GetServerInfoRequest)
            for environment in self.server.environments:
                if environment.runtime == runtime:
                    return environment
        names = (each.runtime for each in self.server.environments if not each.functions)
        known = ", ".join(filter(None, names))
        raise TreadleError(
            f"the daemon has no runtime {runtime!r}; it has {known or 'none'} (see --runtime)"
        )

    def mark_read(self, job_ids: Sequence[str] = ()) -> None:
        """Lets these and `unmarked_reads` go early if the store fills. It may fail quietly."""
        earlier, self.unmarked_reads = self.unmarked_reads, []
        request = service_pb2.MarkReadRequest(job_ids=[*job_ids, *earlier])
        with contextlib.suppress(TreadleError, TimeoutError):
            if request.job_ids:
                self.transport.call("MarkRead", request, timeout=1)

    def call(self, method: str, make_request: Callable[[], Request]) -> Any:
        return self._repeat(lambda: self.transport.call(method, make_request()))

    def stream(
        self, method: str, make_request: Callable[[], Request], deadline: float | None = None
    ) -> Generator[Any, None, None]:
        outages = None
        while True:
            try:
                yield from self.transport.stream(
                    method, make_request(), timeout=time_left(deadline)
                )
            except Unavailable as error:
                outages = outages or self.outages(is_stream=True)
                self._ride_out(outages, error, deadline)
            else:
                return

    def outages(self, *, is_stream: bool) -> Outages:
        """A proxy may cut a long wait off now and then, with no harm done."""
        limit = self._outage_limit
        return Outages(self.transport.address, limit, recovery=0 if is_stream else limit)

    def _repeat(self, attempt: Callable[[], T]) -> T:
        outages = None
        while True:
            try:
                return attempt()
            except Unavailable as error:
                outages = outages or self.outages(is_stream=False)
                self._ride_out(outages, error)

    def _ride_out(
        self, outages: Outages, cause: Unavailable | None, deadline: float | None = None
    ) -> None:
        request = service_pb2.GetServerInfoRequest()
        outages.begin(cause)
        is_patient = False  # Only a call that does not wait says what is wrong.
        while not self.gone_for_good():
            if cause is not None or is_patient:
                time.sleep(min(PAUSE, outages.next_wait(deadline)))
            seconds = outages.next_wait(deadline)
            try:
                self.server = self.transport.call(
                    "GetServerInfo", request, timeout=seconds, patient=is_patient
                )
            except Unavailable as error:
                outages.note(error)
            except TimeoutError:
                pass
            else:
                return outages.resume()
            is_patient = True
        raise outages.error() from None
