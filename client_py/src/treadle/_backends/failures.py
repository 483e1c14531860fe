"""From Failure messages to the exceptions that users catch."""

import contextlib

from treadle._errors import (
    JobCancelled,
    JobTimedOut,
    LimitExceeded,
    RemoteError,
    SerializationError,
    WorkerCrashed,
)
from treadle._status import ItemError
from treadle.v1 import job_pb2

from . import payloads
from .protocol import Server

_OWN_ERRORS = {
    job_pb2.FAILURE_KIND_CANCELLED: JobCancelled,
    job_pb2.FAILURE_KIND_TIMED_OUT: JobTimedOut,
    job_pb2.FAILURE_KIND_CRASHED: WorkerCrashed,
    job_pb2.FAILURE_KIND_NO_ROOM: LimitExceeded,
}


def to_exception(server: Server, failure: job_pb2.Failure) -> Exception:
    if failure.kind in _OWN_ERRORS:
        where = f" (item {failure.item_index})" if failure.HasField("item_index") else ""
        text = f"{failure.message}{where}\n\n{failure.traceback}".rstrip()
        return _OWN_ERRORS[failure.kind](text)
    if failure.HasField("exception"):
        with contextlib.suppress(SerializationError):
            rebuilt = payloads.unpack(server, failure.exception, "the exception")
            if isinstance(rebuilt, Exception):
                return rebuilt
    # Its cause, the very thing that would not pickle, often keeps it from travelling whole.
    if failure.type_name == SerializationError.__name__:
        return SerializationError(f"{failure.message}\n\n{failure.traceback}".rstrip())
    return RemoteError(failure.type_name, failure.message, failure.traceback)


def to_item_error(server: Server, failure: job_pb2.Failure) -> ItemError:
    item = None
    if failure.HasField("item"):
        with contextlib.suppress(SerializationError):
            item = payloads.unpack(server, failure.item, "the item")
    return ItemError(failure.item_index, item, to_exception(server, failure))
