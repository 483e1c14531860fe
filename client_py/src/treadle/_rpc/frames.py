"""The messages of proto/treadle/v1/local.proto, as bytes."""

from typing import Any

from treadle._errors import Unavailable
from treadle.v1 import local_pb2, service_pb2

from .codes import to_error

GREETING = bytes(4)
HEADER = 4
_MAX_REPLY = 256 << 20


def frame(**fields: Any) -> bytes:
    """Of a LocalCall."""
    data = local_pb2.LocalCall(**fields).SerializeToString()
    return len(data).to_bytes(HEADER, "little") + data


def size_of(header: bytes) -> int:
    if (size := int.from_bytes(header, "little")) > _MAX_REPLY:
        raise Unavailable("what answers is no Treadle daemon")
    return size


def to_reply(data: bytes) -> local_pb2.LocalReply:
    try:
        return local_pb2.LocalReply.FromString(data)
    except Exception:
        raise Unavailable("what answers is no Treadle daemon") from None


def response_in(reply: local_pb2.LocalReply, method: str) -> Any:
    """None if it has none. Raises the call's error."""
    if reply.code:
        raise to_error(method, reply.code, reply.error.decode(errors="replace"), reply.detail)
    if not reply.HasField("response"):
        return None
    return getattr(service_pb2, f"{method}Response").FromString(reply.response)
