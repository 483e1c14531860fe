"""Moves bytes between this process and a server's store."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from treadle import _pickling
from treadle._errors import LimitExceeded, SerializationError, TreadleError
from treadle._pickling import json_codec
from treadle.v1 import payload_pb2, service_pb2

from .protocol import Server

T = TypeVar("T")

MAX_EMBEDDED = 64 << 10
PIECE = 1 << 20


def check_input_size(server: Server, size: int) -> None:
    """Refuses before the upload what the daemon would refuse after it."""
    if size > server.info.max_input_bytes:
        raise LimitExceeded(
            f"the job's input is past the limit of {server.info.max_input_bytes} bytes "
            "(the daemon's --max-input-size)"
        )


def blob_id_of(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def upload_bytes(server: Server, data: bytes) -> str:
    check_input_size(server, len(data))
    return server.upload(lambda: (data[at : at + PIECE] for at in range(0, len(data), PIECE)))


def put(server: Server, value: T) -> _pickling.Shared[T]:
    return prepare_put(server, value, copies=False)()


def prepare_put(server: Server, value: T, *, copies: bool) -> Callable[[], _pickling.Shared[T]]:
    """Pickles it, and returns what uploads that. With `copies`, its arrays may change meanwhile."""
    if server.info.registered_only:
        raise TreadleError("the daemon has --registered-only, so it takes no pickle")
    buffers: list[memoryview] = []
    needs = _pickling.Needs()
    data = _pickling.dump(
        value,
        "the value",
        None,
        needs,
        pins_classes=True,
        buffer_callback=lambda it: buffers.append(
            memoryview(bytes(it.raw())) if copies else it.raw()
        ),
    )
    shared: _pickling.Shared[T] = _pickling.Shared([memoryview(data), *buffers], needs)
    check_input_size(server, shared.nbytes)

    def send() -> _pickling.Shared[T]:
        shared._blob_id = upload_shared(server, shared)
        return shared

    return send


def upload_shared(server: Server, shared: _pickling.Shared) -> str:
    return server.upload(lambda: shared._pieces(PIECE))


def pack(
    server: Server,
    payload: payload_pb2.Payload,
    data: bytes,
    max_embedded: int = MAX_EMBEDDED,
) -> int:
    """Puts `data` in `payload`, and returns how many bytes that embeds."""
    if len(data) <= max_embedded:
        payload.data.embedded = data
        return len(data)
    payload.data.blob.blob_id = upload_bytes(server, data)
    payload.data.blob.size = len(data)
    return 0


def fetch(server: Server, data: payload_pb2.Data) -> bytes:
    if not data.HasField("blob"):
        return data.embedded or data.text.encode()
    return server.download(service_pb2.DownloadBlobRequest(range=data.blob))


def fetch_blob(server: Server, blob_id: str) -> bytes:
    return server.download(service_pb2.DownloadBlobRequest(range={"blob_id": blob_id}, whole=True))


def check_trust(server: Server, what: str) -> None:
    """Comes before anything is unpickled."""
    if not server.unpickles:
        raise SerializationError(
            f"cannot load {what}: it is a pickle, and this client takes only JSON"
        )


def unpack(server: Server, payload: payload_pb2.Payload, what: str) -> Any:
    if (codec := payload.codec) == payload_pb2.CODEC_JSON:
        return json_codec.load(fetch(server, payload.data), what)
    check_trust(server, what)
    if codec != payload_pb2.CODEC_PICKLE:
        raise SerializationError(f"cannot load {what}: its codec, {codec}, is unknown")
    buffers = [fetch(server, buffer) for buffer in payload.buffers]
    data = fetch(server, payload.data)
    return _pickling.Pickled(data, buffers, what, payload.python_version).load()
