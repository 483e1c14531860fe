"""Treadle's exceptions. None of gRPC's reaches a caller."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any


class TreadleError(Exception):
    """The base of Treadle's own errors."""

    submitted: Sequence[Any] = ()
    """If `submit_many` raised it, the `Job`s that had been stored by then."""


class Unavailable(TreadleError):
    """No daemon answered within the client's timeout."""


class Unauthenticated(TreadleError):
    """The token is missing or wrong."""


class LimitExceeded(TreadleError):
    """A request is past one of the daemon's limits, or its disk is full."""


class JobNotFound(TreadleError):
    """No job has this id, or it has expired."""


class JobCancelled(TreadleError):
    """The job was cancelled."""


class JobTimedOut(TreadleError):
    """The job ran past its `timeout`, or an item past its `item_timeout`."""


class WorkerCrashed(TreadleError):
    """The job, or an item, ended its engine, hung it, or overran the memory limit."""


class SerializationError(TreadleError):
    """A function, an argument or a result could not be pickled or loaded."""


class ChanClosed(TreadleError):
    """The channel is closed, and holds no more values."""

    index: int | None = None
    """That of the case, if a select has raised it."""


class ContextCancelled(TreadleError):
    """The context, or one that it was derived from, was cancelled."""


class Deadlock(TreadleError):
    """A job's function and all its routines wait for each other. It gives each one's stack."""


class StreamBroken(TreadleError):
    """A stream has ended without being closed, as when its job fails."""


class RemoteError(TreadleError):
    """Stands in for an exception that cannot be rebuilt, and for SystemExit and the like."""

    def __init__(self, type_name: str, message: str, traceback: str) -> None:
        super().__init__(type_name, message, traceback)
        self.type_name = type_name
        """The name of the exception's class."""
        self.message = message
        """The exception's text."""
        self.traceback = traceback
        """Its traceback in the job, as text."""

    def __str__(self) -> str:
        summary = ": ".join(filter(None, (self.type_name, self.message)))
        return f"{summary}\n\n{self.traceback}".rstrip()


for _error in (TreadleError, *TreadleError.__subclasses__()):
    _error.__module__ = "treadle"


class ConnectionRefused(LimitExceeded):
    """The daemon has no room for a connection, so it has not read the request."""


class UploadGone(TreadleError):
    """A job refers to a blob that the daemon does not have."""

    def __init__(self, message: str, blob_id: str = "") -> None:
        super().__init__(message)
        self.blob_id = blob_id


CONSEQUENCES = (ChanClosed, ContextCancelled)
"""A routine that fails causes these in others as it unwinds, which is before its group hears."""


def warn(message: str) -> None:
    """Gives a RuntimeWarning at the line of the user's code that has called Treadle."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("treadle."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, RuntimeWarning, stacklevel=depth)
