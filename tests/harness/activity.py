"""Work whose activity the daemon records, and ways to wait for that record.

Nothing announces a change of a worker's state, but each request samples the workers afresh.
"""

import time
from collections import Counter

from tests.harness import PATIENCE


def burn(seconds=0.05):
    """Uses that much CPU time, however long it takes."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(1000))


def at_least_as_long(began, seconds):
    """`seconds`, or the time since `began` if that is more.

    Work of that length is half of the time since `began`, however slowly the machine got to it.
    """
    return max(seconds, time.monotonic() - began)


def seconds_by(field, spans):
    seconds = Counter()
    for span in spans:
        seconds[getattr(span, field)] += span.end - span.start
    return seconds


def await_spans(client, job, holds):
    deadline = time.monotonic() + PATIENCE
    while not holds(spans := client.activity(job=job)):
        assert time.monotonic() < deadline, spans[-5:]
    return spans


def await_state(client, job, state, seconds=0.1, share=0):
    """Until the job has spent so many seconds, and such a share of its time, in that state."""

    def holds(spans):
        spent = seconds_by("state", spans)
        return spent[state] >= max(seconds, share * spent.total())

    return await_spans(client, job, holds)


def finished(client, job):
    """Waits for its last span too, which a worker may end after it has sent the outcome."""
    job.result()
    await_spans(client, job, lambda spans: not any(span.open for span in spans))
    return job
