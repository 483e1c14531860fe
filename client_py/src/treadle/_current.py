"""What a job's code can learn about its job."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from ._errors import TreadleError

if TYPE_CHECKING:
    from random import Random

    from ._api.client import Client


class Context(Protocol):
    """Ends when the job is cancelled, times out, or fails in another item."""

    def done(self) -> bool:
        """Whether it has ended."""

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until it is done, or for `timeout` seconds. Returns whether it is done."""


class Current(Protocol):
    """What `treadle.current()` gives to the code of a job."""

    @property
    def id(self) -> str:
        """The job's id."""

    @property
    def attempt(self) -> int:
        """1 at first. It rises with each rerun of the job, and each retry of the item."""

    @property
    def index(self) -> int | None:
        """The running item's position in the input. None in a call or a reducer."""

    @property
    def context(self) -> Context:
        """Tells code that should stop early when to."""

    @property
    def client(self) -> "Client":
        """Submits this job's children. While the job waits for one, its worker is free."""

    @property
    def random(self) -> "Random":
        """The running item's own. With the option `seed`, it is the same on every run."""

    @property
    def rng(self) -> Any:
        """The same, as a numpy.random.Generator."""

    @property
    def local(self) -> Any:
        """Keeps attributes for the running worker, from one item or job to the next."""


CURRENT: ContextVar[Current | None] = ContextVar("treadle.current", default=None)


def current() -> Current:
    """Describes the job that is running this code."""
    job = CURRENT.get()
    if job is None:
        raise TreadleError("treadle.current() works only inside a job")
    return job
