"""What a job's code can learn about its job."""

from contextvars import ContextVar
from typing import Protocol

from ._errors import TreadleError


class Context(Protocol):
    """Ends when the job is cancelled, times out, or fails in another item."""

    def done(self) -> bool: ...

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until it is done, or for `timeout` seconds. Returns whether it is done."""


class Current(Protocol):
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
    def context(self) -> Context: ...


CURRENT: ContextVar[Current | None] = ContextVar("treadle.current", default=None)


def current() -> Current:
    """Describes the job that is running this code."""
    job = CURRENT.get()
    if job is None:
        raise TreadleError("treadle.current() works only inside a job")
    return job
