"""Cancellation and deadlines, in a tree whose root is the job's own."""

import time
from typing import cast

from treadle._errors import ContextCancelled

from . import _native
from ._job import this_job


class Context(_native.Context):
    """Ends when it is cancelled, when `timeout` has passed, or with its parent: the job's, if none.

    That stops no code: it is for code to look at, wait for or select on. Leaving a `with` cancels.
    """

    __slots__ = ()

    def __init__(self, parent: "Context | None" = None, *, timeout: float | None = None) -> None:
        self._derive(or_the_jobs(parent), timeout)

    def with_cancel(self) -> "Context":
        """A new context that ends with this one."""
        return Context(self)

    def with_timeout(self, seconds: float) -> "Context":
        """The same, which also ends after `seconds`."""
        return Context(self, timeout=seconds)

    def with_deadline(self, when: float) -> "Context":
        """The same, which also ends at `when`, as `time.monotonic()` counts."""
        return with_deadline(when, self)

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until it is done, or for `timeout` seconds. Returns whether it is done."""
        return _native.select(((self,),), timeout) is not None

    def err(self) -> ContextCancelled | TimeoutError | None:
        """Why it is done; None until then."""
        if not self.done():
            return None
        if self._expired():
            return TimeoutError("the context's deadline has passed")
        return ContextCancelled("the context was cancelled")

    def check(self) -> None:
        """Raises err(), if it is done."""
        if (error := self.err()) is not None:
            raise error

    def __enter__(self) -> "Context":
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()


def or_the_jobs(context: Context | None) -> Context:
    if context is None:
        return cast("Context", this_job().context)
    if not isinstance(context, Context):
        raise TypeError(f"the parent must be a Context, not {type(context).__name__}")
    return context


def with_cancel(parent: Context | None = None) -> Context:
    """A new context that ends with `parent`, which is by default the job's."""
    return Context(parent)


def with_timeout(seconds: float, parent: Context | None = None) -> Context:
    """As `with_cancel`, but it also ends after `seconds`."""
    return Context(parent, timeout=seconds)


def with_deadline(when: float, parent: Context | None = None) -> Context:
    """As `with_cancel`, but it also ends at `when`, as `time.monotonic()` counts."""
    return Context(parent, timeout=when - time.monotonic())
