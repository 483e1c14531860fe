"""Builds jobs and has the daemon store them."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from . import _payloads, _pickling
from ._connection import Connection
from ._errors import UploadGone
from ._options import Options
from ._project.bundler import Bundle
from .v1 import job_pb2, payload_pb2, service_pb2

_BATCH_JOBS = 500
_BATCH_BYTES = 2 << 20
# Above this, the calls of a `submit_many` share one upload of their function.
_MAX_REPEATED_FUNCTION = 2 << 10

Batch = tuple[service_pb2.SubmitJobsRequest, Bundle | None]


class Submission:
    """One job in the making, or the calls of one `submit_many`.

    It pickles for the Python that will run them, and ships the modules that those pickles need.
    """

    def __init__(self, connection: Connection, options: Options, function: object) -> None:
        if not callable(function):
            raise TypeError(f"a job needs a function, but got {type(function).__name__}")
        self.connection = connection
        self._options = options
        self._environment = connection.environment(options.runtime or "")
        self._modules: set[str] = set()
        self.spec = job_pb2.JobSpec(options=options.to_message(function))
        if options.retry_on is not None:
            self.pack(self.spec.options.retry_on.exceptions, options.retry_classes, "retry_on")

    def dump(self, value: object, what: str) -> bytes:
        return _pickling.dump(value, what, self._environment.python_version, self._modules)

    def pack(self, payload: payload_pb2.Payload, value: object, what: str) -> int:
        """Fills `payload` in with `value`, and returns how many bytes it embeds."""
        return _payloads.pack(self.connection, payload, self.dump(value, what))

    def submit(self) -> str:
        """Stores `spec`, and returns the job's id."""
        request = service_pb2.SubmitJobsRequest()
        request.submissions.add(
            request_id=self._options.request_id or uuid.uuid4().hex, spec=self.spec
        )
        return self._send(self._seal(request))[0]

    def submit_calls(
        self, function: Callable[..., Any], items: Iterable[object], ids: list[str]
    ) -> None:
        """Pickles each batch while the one before is being stored. `ids` grows as they are."""
        with ThreadPoolExecutor(1, "treadle-submit") as sender:
            sent: Future[None] | None = None
            for batch in map(self._seal, self._requests(function, items)):
                if sent is not None:
                    sent.result()
                sent = sender.submit(lambda it: ids.extend(self._send(it)), batch)
            if sent is not None:
                sent.result()

    def _requests(
        self, function: Callable[..., Any], items: Iterable[object]
    ) -> Iterator[service_pb2.SubmitJobsRequest]:
        spec, pickled = self.spec, self.dump(function, "the function")
        _payloads.pack(self.connection, spec.call.function, pickled, _MAX_REPEATED_FUNCTION)
        prefix, overhead = self._options.request_id or uuid.uuid4().hex, spec.ByteSize()
        request, size = service_pb2.SubmitJobsRequest(), 0
        for index, item in enumerate(items):
            call = request.submissions.add(request_id=f"{prefix}/{index}", spec=spec).spec.call
            size += overhead + self.pack(call.arguments, ((item,), {}), "an item")
            if size >= _BATCH_BYTES or len(request.submissions) == _BATCH_JOBS:
                yield request
                request, size = service_pb2.SubmitJobsRequest(), 0
        if request.submissions:
            yield request

    def _seal(self, request: service_pb2.SubmitJobsRequest) -> Batch:
        """Names the bundle that all the pickles so far need."""
        connection, environment = self.connection, self._environment
        packages = {name.partition(".")[0] for name in self._modules}
        # A request id must stand for the same contents in any process that repeats it.
        exact = self._options.request_id is not None
        limit = connection.server.max_bundle_bytes
        bundle = connection.bundler.bundle_for(packages, environment, limit, exact=exact)
        if bundle is not None:
            for submission in request.submissions:
                _function_of(submission.spec).bundle = bundle.id
            packages |= bundle.installed
        installed = (name for name in packages if not connection.bundler.ships(name))
        connection.versions.check(installed, environment)
        return request, bundle

    def _send(self, batch: Batch) -> list[str]:
        """Uploads the bundle only if the daemon turns out not to have it."""
        request, bundle = batch
        for tries_left in (2, 1, 0):
            try:
                return list(self.connection.call("SubmitJobs", lambda: request).job_ids)
            except UploadGone as error:
                if bundle is None or bundle.id not in str(error) or not tries_left:
                    raise
            _payloads.upload_bytes(self.connection, bundle.data)
        raise AssertionError("the last try returns or raises")


def _function_of(spec: job_pb2.JobSpec) -> payload_pb2.Payload:
    if spec.HasField("map_reduce"):
        return spec.map_reduce.functions
    return spec.map.function if spec.HasField("map") else spec.call.function
