"""What the client needs of a place where jobs run.

A `Backend` (see backend.py) takes work, and gives a `JobHandle` for each job. The daemon, the lane
and the cluster each implement both. A `Server` is what a backend sends its jobs to: a daemon, or a
cluster. A lane's server is its daemon.
"""

import abc
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from typing import Any, Protocol
from weakref import WeakSet

from treadle._bundles.bundler import Bundler
from treadle._bundles.client_state import StateReader
from treadle._bundles.versions import VersionCheck
from treadle._errors import TreadleError
from treadle._rpc.waiter import Waiter
from treadle._status import ItemError, JobStatus
from treadle.v1 import activity_pb2, job_pb2, service_pb2

from .placement import Placer, own_environment
from .runtimes import CLIENT, THREADS


class JobHandle(abc.ABC):
    """One job, for `treadle.Job` and `treadle.aio.Job`, whose docstrings give the meanings.

    A method that may wait for the job takes a Waiter. The others block for one request at most.
    Thread-safe.
    """

    id: str
    task: Any = None
    """The extension's object for a lane's call, which is a `treadle.Job` itself."""

    @abc.abstractmethod
    async def status(self, waiter: Waiter) -> JobStatus: ...

    @abc.abstractmethod
    async def result(self, waiter: Waiter, deadline: float | None, progress: bool) -> Any: ...

    @abc.abstractmethod
    def logs(self, waiter: Waiter, follow: bool) -> AsyncGenerator[str, None]: ...

    @abc.abstractmethod
    async def cancel(self, waiter: Waiter, *, wait: bool = True) -> bool:
        """Without `wait`, it may return before the job has stopped, and its answer is a guess."""

    @abc.abstractmethod
    def errors(self) -> Iterator[ItemError]: ...

    @abc.abstractmethod
    def profile(self) -> activity_pb2.Profile | None: ...

    @abc.abstractmethod
    def retry(self) -> None: ...

    @abc.abstractmethod
    def ack(self) -> bool: ...

    @abc.abstractmethod
    def nack(self, delay: float) -> bool: ...

    def renew(self, lease: float | None) -> bool:
        raise TypeError("only a job from results() has a lease")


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


class OpenStream(Protocol):
    @property
    def blocked_job(self) -> str | None:
        """The id of the job that cannot end until the client uses or closes the stream."""


class Server(abc.ABC):
    """Stores jobs and their blobs for one client, whose views share it. Thread-safe."""

    same_host = True
    """Whether it can read this process's files."""
    in_job = False
    """Whether the client is a job's, whose waits give up its slot only on the job's own thread."""
    allows_extension = True
    """Whether this process may load the extension that `info` names."""
    unpickles = True

    def __init__(self, address: str, bundler: Bundler) -> None:
        self.address = address
        self.bundler = bundler
        self.versions = VersionCheck()
        self.placer = Placer(bundler, self.versions)
        self.state = StateReader()
        # What unfinished.py needs to know when the client closes.
        self.paused_queues: set[str] = set()
        """Those that this client has paused."""
        self.abandoned_jobs: set[str] = set()
        """Those for which a wait has been ended by Ctrl-C."""
        self.unwritten_outputs: dict[str, Any] = {}
        """The handles of the jobs with `output=` whose `result()` has not been asked for, by id."""
        self.task_holders: WeakSet[TaskHolder] = WeakSet()
        self.streams: WeakSet[OpenStream] = WeakSet()

    @property
    @abc.abstractmethod
    def info(self) -> service_pb2.GetServerInfoResponse: ...

    @property
    def session_id(self) -> int:
        """That of the client's jobs that are not durable; or zero."""
        return 0

    def environment(self, runtime: str = THREADS) -> service_pb2.Environment:
        """The Python that runs this runtime's jobs."""
        if runtime == CLIENT:
            if not self.info.allows_client_python:
                raise TreadleError(
                    "runtime=True is only for a client on the daemon's unix socket, with the "
                    "daemon's own user id; name one of the daemon's runtimes (see --runtime)"
                )
            return own_environment()
        for environment in self.info.environments:
            if (environment.runtime or THREADS) == runtime:
                return environment
        names = (each.runtime for each in self.info.environments if not each.functions)
        known = ", ".join(filter(None, names))
        raise TreadleError(
            f"the daemon has no runtime {runtime!r}; it has {known or 'none'} (see --runtime)"
        )

    @abc.abstractmethod
    def upload(self, make_pieces: Callable[[], Iterable[bytes]]) -> str:
        """Stores a blob and returns its id. `make_pieces` is called again after an outage."""

    @abc.abstractmethod
    def download(self, request: service_pb2.DownloadBlobRequest) -> bytes: ...

    @abc.abstractmethod
    def find_files(self, request: service_pb2.FindFilesRequest) -> Iterable[job_pb2.File]: ...

    @abc.abstractmethod
    def store(self, request: service_pb2.SubmitJobsRequest, durable: bool) -> list[str]:
        """Returns the jobs' ids. Raises UploadGone for a blob that must be uploaded first."""

    @abc.abstractmethod
    def bundle_of(self, job_id: str) -> str:
        """The id of the blob with that job's modules; or ""."""

    @abc.abstractmethod
    def list_jobs(self, state: job_pb2.JobState, session: int) -> Iterator[job_pb2.Job]:
        """Those of that session, or with zero the durable ones. It waits out no outage."""
