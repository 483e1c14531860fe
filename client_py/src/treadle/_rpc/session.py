"""The stream that keeps a client's non-durable jobs alive, and may carry them and their results."""

import itertools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future

from treadle._errors import TreadleError, Unavailable
from treadle.v1 import job_pb2, service_pb2

from .transport import Transport

Update = service_pb2.OpenSessionResponse.Update
Listener = Callable[[Update | Exception], None]
"""Gets a job's updates on the session's thread, or why there will be no more. It must not raise."""


class Session:
    """Thread-safe."""

    def __init__(self, transport: Transport) -> None:
        """Raises Unavailable at once if the daemon is not there."""
        self._requests: queue.SimpleQueue[service_pb2.OpenSessionRequest | None] = (
            queue.SimpleQueue()
        )
        self._tags = itertools.count()
        self._lock = threading.Lock()
        self._listeners: dict[int, Listener] = {}
        self._end: Exception | None = None
        self._reason: Exception | None = None
        named: Future[int] = Future()
        self.thread = threading.Thread(
            target=self._listen, args=(transport, named), name="treadle-session", daemon=True
        )
        self.thread.start()
        self.id = named.result()

    @property
    def has_ended(self) -> bool:
        return self._end is not None

    def run(self, spec: job_pb2.JobSpec, listener: Listener) -> None:
        with self._lock:
            if self._end is not None:
                raise self._end
            tag = next(self._tags)
            self._listeners[tag] = listener
        self._requests.put(service_pb2.OpenSessionRequest(tag=tag, spec=spec))

    def close(self, reason: Exception | None = None) -> None:
        """Cancels its jobs, whose listeners get `reason`."""
        self._reason = self._reason or reason
        self._requests.put(None)

    def _listen(self, transport: Transport, named: "Future[int]") -> None:
        end: Exception = TreadleError("the session is closed")
        try:
            for response in transport.stream("OpenSession", iter(self._requests.get, None)):
                if response.session_id:
                    named.set_result(response.session_id)
                for update in response.updates:
                    is_last = update.HasField("job") or update.refusal_code
                    (self._listeners.pop if is_last else self._listeners.__getitem__)(update.tag)(
                        update
                    )
        except Unavailable as error:
            end = Unavailable(
                f"the daemon has gone, and its jobs that were not durable too: {error}"
            )
        except Exception as error:
            end = error
        self.close()
        with self._lock:
            self._end = end = self._reason or end
        if not named.done():
            named.set_exception(end)
        while self._listeners:
            self._listeners.popitem()[1](end)
