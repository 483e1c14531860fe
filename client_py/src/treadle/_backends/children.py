"""Request ids by which a job that runs again finds the children that it had made."""

from collections.abc import Callable
from typing import Protocol

from google.protobuf.message import Message

from treadle._pickling.fingerprint import Fingerprint
from treadle.v1 import job_pb2, payload_pb2

Adopt = Callable[[Callable[[], list[str]]], list[str]]
"""Calls what stores some jobs, and passes on their ids."""


class Parent(Protocol):
    """One try of a call, or of an item."""

    @property
    def has_run_before(self) -> bool: ...

    def next_request_id(self, digest: bytes) -> str:
        """Another each time. A later try gets the same ones for that digest, in the same order."""


def digest_of(spec: job_pb2.JobSpec, values: Fingerprint) -> bytes:
    """`values` has all that has been packed into `spec`, and stands for its payloads."""
    bare = job_pb2.JobSpec()
    bare.CopyFrom(spec)
    _clear_payloads(bare)
    return values.digest() + bare.SerializeToString(deterministic=True)


def _clear_payloads(message: Message) -> None:
    if isinstance(message, payload_pb2.Payload):
        message.Clear()
    for field, value in message.ListFields():
        if field.message_type is not None:
            for each in [value] if isinstance(value, Message) else value:
                _clear_payloads(each)
