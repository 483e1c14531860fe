"""Moves bytes between this process and the daemon's store."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from treadle import _pickling
from treadle._errors import JobNotFound, LimitExceeded, SerializationError, TreadleError
from treadle._pickling import json_codec
from treadle._rpc.connection import Connection
from treadle.v1 import payload_pb2, service_pb2

MAX_EMBEDDED = 64 << 10
PIECE = 1 << 20


def check_input_size(connection: Connection, size: int) -> None:
    """Refuses before the upload what the daemon would refuse after it."""
    if size > connection.server.max_input_bytes:
        raise LimitExceeded(
            f"the job's input is past the limit of {connection.server.max_input_bytes} bytes "
            "(the daemon's --max-input-size)"
        )


def upload(connection: Connection, make_pieces: Callable[[], Iterable[bytes]]) -> str:
    """Stores a blob and returns its id. `make_pieces` is called again after an outage."""

    def requests() -> Iterator[service_pb2.UploadBlobRequest]:
        pieces = (service_pb2.UploadBlobRequest(data=piece) for piece in make_pieces())
        return itertools.chain(pieces, [service_pb2.UploadBlobRequest(last=True)])

    try:
        blob_id: str = connection.call("UploadBlob", requests).blob_id
    except LimitExceeded:
        # It may belong to a job that is stored already, and is only being sent again.
        if not _reuse(connection, blob_id := _blob_id_of(make_pieces())):
            raise
    return blob_id


def _blob_id_of(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _reuse(connection: Connection, blob_id: str) -> bool:
    request = service_pb2.UploadBlobRequest(stored_blob_id=blob_id, last=True)
    try:
        return bool(connection.call("UploadBlob", lambda: iter([request])).blob_id == blob_id)
    except (JobNotFound, LimitExceeded):
        return False


def upload_bytes(connection: Connection, data: bytes) -> str:
    check_input_size(connection, len(data))
    return upload(connection, lambda: (data[at : at + PIECE] for at in range(0, len(data), PIECE)))


def put(connection: Connection, value: object) -> _pickling.Shared:
    return prepare_put(connection, value, copies=False)()


def prepare_put(
    connection: Connection, value: object, *, copies: bool
) -> Callable[[], _pickling.Shared]:
    """Pickles it, and returns what uploads that. With `copies`, its arrays may change meanwhile."""
    if connection.server.registered_only:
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
    shared = _pickling.Shared([memoryview(data), *buffers], needs)
    check_input_size(connection, shared.nbytes)

    def send() -> _pickling.Shared:
        shared._blob_id = upload_shared(connection, shared)
        return shared

    return send


def upload_shared(connection: Connection, shared: _pickling.Shared) -> str:
    return upload(connection, lambda: shared._pieces(PIECE))


def pack(
    connection: Connection,
    payload: payload_pb2.Payload,
    data: bytes,
    max_embedded: int = MAX_EMBEDDED,
) -> int:
    """Puts `data` in `payload`, and returns how many bytes that embeds."""
    if len(data) <= max_embedded:
        payload.data.embedded = data
        return len(data)
    payload.data.blob.blob_id = upload_bytes(connection, data)
    payload.data.blob.size = len(data)
    return 0


def fetch(connection: Connection, data: payload_pb2.Data) -> bytes:
    if not data.HasField("blob"):
        return data.embedded or data.text.encode()
    return _download(connection, service_pb2.DownloadBlobRequest(range=data.blob))


def fetch_blob(connection: Connection, blob_id: str) -> bytes:
    return _download(
        connection, service_pb2.DownloadBlobRequest(range={"blob_id": blob_id}, whole=True)
    )


def _download(connection: Connection, request: service_pb2.DownloadBlobRequest) -> bytes:
    pieces: list[bytes] = []

    def start() -> service_pb2.DownloadBlobRequest:
        pieces.clear()
        return request

    for response in connection.stream("DownloadBlob", start):
        pieces.append(response.data)
    return b"".join(pieces)


def check_trust(connection: Connection, what: str) -> None:
    """Comes before anything is unpickled."""
    if not connection.unpickles:
        raise SerializationError(
            f"cannot load {what}: it is a pickle, and this client takes only JSON"
        )


def unpack(connection: Connection, payload: payload_pb2.Payload, what: str) -> Any:
    if (codec := payload.codec) == payload_pb2.CODEC_JSON:
        return json_codec.load(fetch(connection, payload.data), what)
    check_trust(connection, what)
    if codec != payload_pb2.CODEC_PICKLE:
        raise SerializationError(f"cannot load {what}: its codec, {codec}, is unknown")
    buffers = [fetch(connection, buffer) for buffer in payload.buffers]
    data = fetch(connection, payload.data)
    return _pickling.Pickled(data, buffers, what, payload.python_version).load()
