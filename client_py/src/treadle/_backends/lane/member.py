"""One engine's part in a lane: the job that stands for it in the daemon, and the way in for it."""

import contextlib
import os
import socket
import struct
import threading
import uuid
import warnings
from collections import Counter

from treadle._backends.extension import Task
from treadle._errors import UploadGone
from treadle._rpc.codes import refusal_of
from treadle._rpc.session import Session, Update
from treadle.v1 import job_pb2

from .route import Route


class Member:
    """Only the I/O thread uses it. The end of its job wakes that thread."""

    def __init__(self, route: Route, number: int) -> None:
        """Raises OSError if this process is short of descriptors or memory."""
        self._route = route
        self._uploads: Counter[str] = Counter()
        self._spec = job_pb2.JobSpec()
        self._spec.CopyFrom(route.job.spec)
        self._spec.lane.socket = f"treadle-lane-{uuid.uuid4().hex}"
        self._spec.lane.member = number
        self._ended = threading.Event()
        self._end: Update | Exception | None = None
        self.finished_before = route.caller.finished()
        self.has_joined = False
        self.has_left = False
        self.started: list[Task] = []
        """What it was running when it left."""
        self.listener = socket.socket(socket.AF_UNIX)
        route.sockets.add(self.listener)
        try:
            self.listener.bind("\0" + self._spec.lane.socket)
            self.listener.listen()
            self.listener.setblocking(False)
            self.id = route.caller.add_member()
        except OSError:
            self.listener.close()
            raise

    def start(self, session: Session) -> None:
        self._session = session
        session.run(self._spec, self._hear)

    def is_waiting(self) -> bool:
        """Whether its engine has yet to connect to `listener`."""
        return not (self.has_joined or self.has_left)

    def admit(self) -> None:
        """Hands its ends to the engine. Any process may connect to an abstract socket."""
        with contextlib.suppress(OSError), self.listener.accept()[0] as engine:
            credentials = engine.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", credentials)[1] != os.geteuid():
                return
            self.has_joined = True
            self.listener.close()
            ends = self._route.caller.take_ends(self.id)
            try:
                socket.send_fds(engine, [b"\0"], ends)
            finally:
                for end in ends:
                    os.close(end)

    def leave(self) -> None:
        if not self.has_left:
            self.has_left = True
            self.listener.close()
            route = self._route
            self.started = route.caller.remove_member(self.id, route, route.task_type)

    def has_ended(self) -> bool:
        """Whether its job has."""
        return self._ended.is_set()

    def outcome(self) -> job_pb2.Job:
        """Of its job, which has ended. Raises if that is because the session has."""
        if isinstance(self._end, Exception):
            raise self._end
        return job_pb2.Job() if self._end is None else self._end.job

    def _hear(self, update: Update | Exception) -> None:
        if not isinstance(update, Exception):
            if update.refusal_code and self._send_again(update):
                return
            if not (update.HasField("job") or update.refusal_code):
                return
            if update.job.warning:
                with contextlib.suppress(RuntimeWarning):  # It may have been made an error.
                    warnings.warn(update.job.warning, RuntimeWarning, stacklevel=1)
        self._end = update
        self._ended.set()
        self._route.caller.wake_io_thread()

    def _send_again(self, update: Update) -> bool:
        error, job = refusal_of(update), self._route.job
        with contextlib.suppress(Exception):  # The ordinary way will meet the same error.
            if isinstance(error, UploadGone) and job.upload_missing(error, self._uploads):
                self._session.run(self._spec, self._hear)
                return True
        return False
