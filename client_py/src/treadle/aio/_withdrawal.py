"""Cancels the jobs of a submission whose caller has been cancelled, and so will never see them."""

import contextlib
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from treadle._backends.protocol import JobHandle
from treadle._errors import JobNotFound, TreadleError
from treadle._rpc.waiter import THREAD, block_on


def until_withdrawn(items: Iterable[Any], withdrawn: threading.Event) -> Iterator[Any]:
    for item in items:
        if withdrawn.is_set():
            raise TreadleError("the submission was cancelled")
        yield item


def withdraw(outcome: JobHandle | list[JobHandle] | BaseException) -> None:
    """`outcome` is what the submission has returned or raised."""
    if isinstance(outcome, BaseException):
        outcome = list(vars(outcome).get("submitted", ()))
    jobs = [outcome] if isinstance(outcome, JobHandle) else outcome
    for done, job in enumerate(jobs):
        try:
            with contextlib.suppress(JobNotFound):
                block_on(job.cancel(THREAD, wait=False))
        except TreadleError as error:
            ids = ", ".join(each.id for each in jobs[done:])
            message = f"a cancelled submission has left jobs that may still run ({error}): {ids}"
            return warnings.warn(message, RuntimeWarning, stacklevel=1)
    return None
