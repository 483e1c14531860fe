"""What passes between the client and the hosts: built-in types, so that any worker can load it."""

from collections.abc import Iterator
from typing import TypedDict

from google.protobuf.message import Message

from treadle.v1 import payload_pb2


class TaskSpec(TypedDict):
    """One job for one host's daemon."""

    client: str
    """Names the client's topic for progress, and its broadcasts."""
    job_id: str
    """The cluster's."""
    spec: bytes
    """A JobSpec, whose data is embedded, or else in broadcasts."""


class Summary(TypedDict):
    job: bytes
    """Its final status."""
    log: bytes
    items: int
    """The values or pairs in its batches."""
    sizes: dict[int, int]
    """The bytes of its pieces, by partition."""
    unplaced_type: str


Pieces = dict[int, list[bytes]]
"""By partition. They are opaque outside an engine."""


class Outcome(TypedDict):
    """What has come of a task. Its items are numbered as in the whole job."""

    summary: Summary
    batches: list[bytes]
    errors: list[bytes]
    pieces: Pieces


def broadcast_name(owner: str, blob_id: str) -> str:
    """Its owner is a client, or a client and one of its jobs."""
    return f"{owner}-{blob_id}"


def data_in(message: Message) -> Iterator[payload_pb2.Data]:
    """All that it holds, at any depth."""
    if isinstance(message, payload_pb2.Data):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for each in [value] if isinstance(value, Message) else value:
                yield from data_in(each)
