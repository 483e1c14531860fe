"""Settles the futures of one batch from what the daemon sends of it."""

import codecs
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from treadle._backends import failures, payloads
from treadle._backends.daemon.server import Daemon
from treadle._backends.submission import Submission
from treadle._errors import LimitExceeded, SerializationError, TreadleError, UploadGone
from treadle._pickling import PYTHON_VERSION, Pickled
from treadle._rpc.codes import refusal_of
from treadle._rpc.session import Session, Update
from treadle._worker.executor_tasks import InitializerFailed
from treadle.v1 import job_pb2


def as_executor_error(error: Exception, on_broken: Callable[[str], Exception]) -> Exception:
    return on_broken(str(error)) if isinstance(error, InitializerFailed) else error


class Batch:
    def __init__(
        self,
        daemon: Daemon,
        session: Session,
        job: Submission,
        futures: "list[Future[Any]]",
        on_settled: Callable[[int], None],
        on_broken: Callable[[str], Exception],
        on_no_room: "Callable[[Batch], bool]",
    ) -> None:
        """`on_settled` gets counts that add up to the futures'. `on_broken` gets an initializer's
        traceback, and gives the exception for a future. `on_no_room` returns whether it will
        have the batch sent again."""
        self._daemon = daemon
        self._session = session
        self._uploads: Counter[str] = Counter()
        self._job = job
        self._unsettled = dict(enumerate(futures))
        self._on_settled = on_settled
        self._on_broken = on_broken
        self._on_no_room = on_no_room
        self.size = len(futures)
        self.sent_at = 0.0
        self._has_blobs = False
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace")

    def send(self) -> None:
        self.sent_at = time.monotonic()
        self._session.run(self._job.spec, self.hear)

    def hear(self, update: Update | Exception) -> None:
        before = len(self._unsettled)
        try:
            if isinstance(update, Exception):
                raise update
            self._apply(update)
        except Exception as error:
            while self._unsettled:
                self._unsettled.popitem()[1].set_exception(error)
        self._on_settled(before - len(self._unsettled))

    def _apply(self, update: Update) -> None:
        if update.refusal_code:
            error = refusal_of(update)
            if isinstance(error, UploadGone) and self._job.upload_missing(error, self._uploads):
                return self.send()
            if isinstance(error, LimitExceeded) and self._on_no_room(self):
                return None
            raise error
        if update.log and sys.stdout is not None:
            print(self._decoder.decode(update.log), end="", flush=True)
        for batch in update.batches:
            self._has_blobs |= batch.payload.data.HasField("blob")
            if batch.HasField("failure"):
                self._fail(batch.position, batch.failure)
            else:
                values = payloads.unpack(self._daemon, batch.payload, "the result")
                for position, value in enumerate(values, batch.position):
                    self._succeed(position, value)
        if update.HasField("job") and self._has_blobs:  # Or else the daemon knows by itself.
            self._daemon.mark_read([update.job.id])
        if update.HasField("job") and self._unsettled:
            if update.job.HasField("failure"):
                raise failures.to_exception(self._daemon, update.job.failure)
            raise TreadleError("the daemon has sent no value for the task")
        return None

    def _succeed(self, position: int, value: object) -> None:
        if (future := self._unsettled.pop(position, None)) is None:
            return
        try:
            if type(value) is tuple:
                value = Pickled(value[0], (), "the result", PYTHON_VERSION).load()
        except SerializationError as error:
            future.set_exception(error)
        else:
            future.set_result(value)

    def _fail(self, position: int, failure: job_pb2.Failure) -> None:
        failure.ClearField("item_index")  # A task's place in its batch means nothing to the user.
        error = failures.to_exception(self._daemon, failure)
        error = as_executor_error(error, self._on_broken)
        notes = vars(error).get("__notes__")
        if notes and notes[-1].startswith("while processing item"):
            notes.pop()
            if not notes:
                del vars(error)["__notes__"]
        if (future := self._unsettled.pop(position, None)) is not None:
            future.set_exception(error)
