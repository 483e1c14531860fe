"""The one interface through which a client reaches a daemon."""

from collections.abc import Generator, Iterator
from typing import Any, Protocol

from google.protobuf.message import Message

Request = Message | Iterator[Message]
"""One message, or a stream of them for the methods that take one."""


class Transport(Protocol):
    """Carries the methods of treadle.v1.JobService. Thread-safe.

    Failures are TreadleErrors, or TimeoutError. Nothing is retried.
    """

    address: str
    same_host: bool
    """Whether the daemon can read this process's files."""
    is_local: bool
    """Whether it speaks the local protocol, rather than gRPC."""
    in_job: bool
    """Whether it is a job's, whose waits give up that job's slot only on the job's own thread."""

    def call(
        self, method: str, request: Request, *, timeout: float | None = None, patient: bool = False
    ) -> Any:
        """A `patient` call waits for a daemon that is not there yet."""

    def stream(
        self, method: str, request: Request, *, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        """Closing the generator ends the call."""

    def check_usable(self) -> None:
        """Raises if no call can work in this process, as after a fork."""

    def close(self) -> None:
        """Fails the calls that are under way, and all later ones."""
