"""Cancels the jobs of a submission whose caller has been cancelled, and so will never see them."""

import contextlib
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from treadle._api.job import Job
from treadle._errors import JobNotFound, TreadleError


def until_withdrawn(items: Iterable[Any], withdrawn: threading.Event) -> Iterator[Any]:
    for item in items:
        if withdrawn.is_set():
            raise TreadleError("the submission was cancelled")
        yield item


def withdraw(outcome: Job | list[Job] | BaseException) -> None:
    """`outcome` is what the submission has returned or raised."""
    if isinstance(outcome, BaseException):
        outcome = list(vars(outcome).get("submitted", ()))
    jobs = [outcome] if isinstance(outcome, Job) else outcome
    for done, job in enumerate(jobs):
        try:
            with contextlib.suppress(JobNotFound):
                _cancel(job)
        except TreadleError as error:
            ids = ", ".join(each.id for each in jobs[done:])
            message = f"a cancelled submission has left jobs that may still run ({error}): {ids}"
            return warnings.warn(message, RuntimeWarning, stacklevel=1)
    return None


def _cancel(job: Job) -> None:
    if type(job) is not Job:  # It is in a lane.
        job.cancel()
    else:
        job._request_cancel()
