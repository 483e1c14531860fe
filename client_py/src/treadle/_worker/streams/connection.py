"""A job's side of a stream, as bytes: one call of OpenStream, on the socket for nested jobs."""

import socket
import threading
from typing import Any

from treadle._current import current
from treadle._errors import JobNotFound, StreamBroken, TreadleError, Unavailable
from treadle._rpc import frames
from treadle.v1.service_pb2 import OpenStreamRequest, OpenStreamResponse

_ONE_CREDIT = frames.frame(credit=1)


class StreamConnection:
    """It starts no thread, so that its waits park a routine. Only one at a time may `hear`."""

    def __init__(self, stream_id: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._writing = threading.Lock()
        self._has_ended = False
        try:
            self._socket.setblocking(True)  # Whatever default has been set.
            self._socket.connect("\0" + current().client.address.removeprefix("@"))
            self._socket.sendall(frames.GREETING, socket.MSG_NOSIGNAL)
            request = OpenStreamRequest(stream_id=stream_id).SerializeToString()
            # The daemon reads nothing while it cannot write, so it gets credit for one response.
            self._write(frames.frame(method="OpenStream", request=request, credit=1))
            self._first = self._read_response()
        except BaseException as error:
            self.close()
            if isinstance(error, JobNotFound):
                raise StreamBroken("the stream is over, and cannot be taken again") from None
            if type(error) is TreadleError:
                raise StreamBroken(
                    "the job was cut short, as by a crash, and cannot run again: its earlier "
                    "attempt has used its stream"
                ) from None
            raise

    def say(self, **news: Any) -> None:
        """Takes the fields of a StreamNews."""
        self._write(frames.frame(request=OpenStreamRequest(news=news).SerializeToString()))

    def send(self, value: bytes) -> None:
        """As `say(values=[value])`, without the cost of the engine's pure-Python protobuf."""
        # LocalCall.request, OpenStreamRequest.news, StreamNews.values
        call = _field(3, _field(2, _field(1, value)))
        self._write(len(call).to_bytes(frames.HEADER, "little") + call)

    def hear(self) -> OpenStreamResponse | None:
        """Waits for the next response. None once the call has ended."""
        response, self._first = self._first, None
        while response is None and not self._has_ended:
            response = self._read_response()
        return response

    def leave(self) -> None:
        """Once `hear` then gives None, the daemon has all that was said."""
        self._write(frames.frame(last=True))

    def close(self) -> None:
        self._socket.close()

    def _read_response(self) -> OpenStreamResponse | None:
        reply = frames.to_reply(self._read(frames.size_of(self._read(frames.HEADER))))
        self._has_ended = reply.end
        if not reply.end:
            self._write(_ONE_CREDIT)
        response: OpenStreamResponse | None = frames.response_in(reply, "OpenStream")
        return response

    def _write(self, frame: bytes) -> None:
        with self._writing:
            self._socket.sendall(frame, socket.MSG_NOSIGNAL)

    def _read(self, size: int) -> bytes:
        pieces = []
        while size:
            if not (piece := self._socket.recv(size)):
                raise Unavailable("the daemon has closed the connection")
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


def _field(number: int, data: bytes) -> bytes:
    """In protobuf's encoding: a tag, a length in groups of seven bits, and the data."""
    head, size = [number << 3 | 2], len(data)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + data
