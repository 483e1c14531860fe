"""Builds jobs and has the daemon store them."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from . import _payloads
from ._connection import Connection
from ._options import Options
from .v1 import job_pb2, service_pb2

_BATCH_JOBS = 500
_BATCH_BYTES = 2 << 20
# Above this, the calls of a `submit_many` share one upload of their function.
_MAX_REPEATED_FUNCTION = 2 << 10


def new_spec(connection: Connection, options: Options, function: object) -> job_pb2.JobSpec:
    if not callable(function):
        raise TypeError(f"a job needs a function, but got {type(function).__name__}")
    spec = job_pb2.JobSpec(options=options.to_message(function))
    if options.retry_on is not None:
        exceptions = spec.options.retry_on.exceptions
        _payloads.pack(connection, exceptions, options.retry_classes, "retry_on")
    return spec


def submit(connection: Connection, options: Options, spec: job_pb2.JobSpec) -> str:
    request = service_pb2.SubmitJobsRequest()
    request.submissions.add(request_id=options.request_id or uuid.uuid4().hex, spec=spec)
    return _send(connection, request)[0]


def submit_calls(
    connection: Connection,
    options: Options,
    function: Callable[..., Any],
    items: Iterable[object],
    ids: list[str],
) -> None:
    """Pickles each batch while the one before is being stored. `ids` grows as they are."""
    with ThreadPoolExecutor(1, "treadle-submit") as sender:
        sent: Future[None] | None = None
        for batch in _batches(connection, options, function, items):
            if sent is not None:
                sent.result()
            sent = sender.submit(lambda it: ids.extend(_send(connection, it)), batch)
        if sent is not None:
            sent.result()


def _batches(
    connection: Connection, options: Options, function: Callable[..., Any], items: Iterable[object]
) -> Iterator[service_pb2.SubmitJobsRequest]:
    spec = new_spec(connection, options, function)
    _payloads.pack(connection, spec.call.function, function, "the function", _MAX_REPEATED_FUNCTION)
    prefix, overhead = options.request_id or uuid.uuid4().hex, spec.ByteSize()
    batch, size = service_pb2.SubmitJobsRequest(), 0
    for index, item in enumerate(items):
        call = batch.submissions.add(request_id=f"{prefix}/{index}", spec=spec).spec.call
        size += overhead + _payloads.pack(connection, call.arguments, ((item,), {}), "an item")
        if size >= _BATCH_BYTES or len(batch.submissions) == _BATCH_JOBS:
            yield batch
            batch, size = service_pb2.SubmitJobsRequest(), 0
    if batch.submissions:
        yield batch


def _send(connection: Connection, request: service_pb2.SubmitJobsRequest) -> list[str]:
    return list(connection.call("SubmitJobs", lambda: request).job_ids)
