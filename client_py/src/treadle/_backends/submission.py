"""Builds jobs and has the daemon store them."""

import functools
import hashlib
import os
import pickle
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from treadle import _pickling
from treadle._bundles.bundler import Bundle
from treadle._bundles.client_state import ClientState, unusual_path
from treadle._bundles.merging import with_modules_of
from treadle._errors import SerializationError, TreadleError, UploadGone
from treadle._files.output import Output
from treadle._pickling import json_codec
from treadle._pickling.fingerprint import Fingerprint
from treadle._pickling.prepared import DEFAULTS, Prepared
from treadle._pickling.shared import PutIds
from treadle._pickling.snapshots import JsonSnapshots, Snapshots
from treadle.v1 import job_pb2, payload_pb2, service_pb2

from . import children, payloads
from .options import JobOptions
from .placement import Placement
from .protocol import Server
from .runtimes import CLIENT

_MAX_UPLOADS = 3
_BATCH_JOBS = 500
_BATCH_BYTES = 2 << 20
# The daemon's limit for the arguments of each call in a series.
_MAX_SERIES_ARGUMENTS = 1024
# Above this, the calls of a `submit_many` share one upload of their function.
_MAX_REPEATED_FUNCTION = 2 << 10

Function = Callable[..., Any] | str


class Submission:
    """One job in the making, or the calls of one `submit_many`.

    It pickles for the Python that will run them, and ships what those pickles need; or, if the
    function is a registered one's name, writes JSON.
    """

    def __init__(
        self,
        server: Server,
        options: JobOptions,
        function: object,
        *,
        has_items: bool = False,
        state: ClientState | None = None,
        placement: Placement | None = None,
    ) -> None:
        """The last two are for a job whose tasks were submitted earlier."""
        self.by_name = isinstance(function, str)
        if not (callable(function) or (self.by_name and function)):
            raise TypeError(f"a job needs a function, but got {type(function).__name__}")
        if server.info.registered_only and not self.by_name:
            raise TreadleError(
                "the daemon has --registered-only, so it takes functions only by name"
            )
        options.check_for(by_name=self.by_name, has_items=has_items)
        self.state = state or server.state.read()
        self.output = None if options.output is None else Output(options.output)
        self.server = server
        self.needs = _pickling.Needs()
        self.spec = job_pb2.JobSpec(options=options.to_message(function))
        self._options = options
        # Placing a job may run the daemon's Python, which takes as much trust as its pickles do.
        may_move = server.unpickles and not (self.by_name or server.in_job)
        placement = placement or options.placement
        self._is_placed = not may_move or bool(placement)
        self.placement = placement or Placement()
        """It is final only once the job has been sealed."""
        self.placement.write(self.spec.options)
        self._environment = server.environment(self.placement.runtime)
        self._bundles: dict[str, Bundle] = {}
        self._repeated: dict[str, bytes] = {}  # By blob: a function that later batches need again.
        self._unsent: list[Callable[[], object]] = []
        self._put_ids = None if options.request_id is None else PutIds(options.request_id)
        self._parent = options.parent() if options.parent and options.durable else None
        self._fingerprint = Fingerprint() if self._parent else None
        self.source_bundle: bytes | None = None
        """That of the job whose result is its input, if another client has submitted that."""
        self.follows_client_python = False
        """Whether such a job, whose imports are not known here, runs in a client's Python."""
        if options.retry_on is not None:
            self.pack(self.spec.options.retry_on.exceptions, options.retry_classes, "retry_on")
        self._process = self.state.process
        if options.initializer is not None:
            needs, target = _pickling.Needs(), self._environment.python_version
            put_ids = None if options.request_id is None else PutIds(options.request_id)
            what = "the initializer"
            data = _pickling.dump(options.initializer, what, target, needs, put_ids=put_ids)
            self.add_initializer(data, needs)

    def add_initializer(self, pickled: object, needs: _pickling.Needs) -> None:
        """Jobs with different ones must not share the modules that those may set up."""
        self.needs.add(needs)
        if pickled is not None:
            # A large one has been put, and then its repr names its contents.
            text = pickled if isinstance(pickled, bytes) else repr(pickled).encode()
            digest = hashlib.sha256(text).hexdigest()
            self._process = self._process._replace(initializer=digest)

    def dump(self, value: object, what: str) -> bytes:
        if self.by_name:
            data = json_codec.dump(value, what)
        else:
            target = self._environment.python_version
            data = _pickling.dump(
                value, what, target, self.needs, put_ids=self._put_ids, is_job_input=True
            )
        if self._fingerprint is not None:
            self._fingerprint.add(data if self.by_name else value)
        return data

    def snapshots(self) -> Snapshots:
        """For values that are to be given to `dump` later."""
        kind = JsonSnapshots if self.by_name else Snapshots
        on_pickled = None if self._fingerprint is None else self._fingerprint.add
        return kind(
            self._environment.python_version, on_pickled, put_ids=self._put_ids, is_job_input=True
        )

    def mark(self, payload: payload_pb2.Payload) -> None:
        """Says how to read what `dump` gives."""
        payload.codec = payload_pb2.CODEC_JSON if self.by_name else payload_pb2.CODEC_PICKLE
        payload.python_version = _pickling.PYTHON_VERSION

    def pack(
        self,
        payload: payload_pb2.Payload,
        value: object,
        what: str,
        limit: int = payloads.MAX_EMBEDDED,
    ) -> int:
        """Fills `payload` in with `value`, and returns how many bytes it embeds.

        It never waits: a large one is complete only after `upload_packed`.
        """
        self.mark(payload)
        data = self.dump(value, what)
        fill = functools.partial(payloads.pack, self.server, payload, data, limit)
        if len(data) <= limit:
            return fill()
        self._unsent.append(fill)
        if limit == _MAX_REPEATED_FUNCTION:
            self._repeated[payloads.blob_id_of([data])] = data
        return 0

    def upload_packed(self) -> None:
        while self._unsent:
            self._unsent.pop(0)()

    def pack_function(
        self, work: job_pb2.Call | job_pb2.Map, function: Function, *limit: int
    ) -> None:
        if isinstance(function, str):
            work.name = function
        else:
            self.pack(work.function, self.prepared(function), "the function", *limit)

    def prepared(self, function: object) -> object:
        """With what must come before it on a worker."""
        if self.state.settings == DEFAULTS and self._options.initializer is None:
            return function
        return Prepared(function, self.state.settings, self._options.initializer)

    def pack_arguments(
        self, call: job_pb2.Call, args: tuple[Any, ...], kwargs: dict[str, Any], what: str
    ) -> int:
        value = {**kwargs, "*": args} if self.by_name else (args, kwargs)
        if not self.by_name and self._fingerprint is None and (data := plain_pickle(args, kwargs)):
            self.mark(call.arguments)
            call.arguments.data.embedded = data
            return len(data)
        return self.pack(call.arguments, value, what)

    def submit(self) -> str:
        """Stores `spec`, and returns the job's id."""
        self.upload_packed()
        request = service_pb2.SubmitJobsRequest()
        request_id = self._options.request_id or _new_request_id()
        submission = request.submissions.add(request_id=request_id, spec=self.spec)
        if self._parent is not None:
            self._mark_as_child(submission, self._parent)
        self.seal([submission.spec])
        return self._send(request)[0]

    def submit_again(self, arguments: bytes) -> str:
        """Stores the sealed call again, with arguments from `plain_pickle`. Thread-safe."""
        request = service_pb2.SubmitJobsRequest()
        added = request.submissions.add(request_id=_new_request_id(), spec=self.spec)
        added.spec.call.arguments.data.embedded = arguments
        return self._send(request)[0]

    def _mark_as_child(
        self, submission: service_pb2.SubmitJobsRequest.Submission, parent: children.Parent
    ) -> None:
        assert self._fingerprint is not None
        digest = children.digest_of(submission.spec, self._fingerprint)
        if self._options.request_id:
            submission.rerun, submission.fingerprint = parent.has_run_before, digest
        else:
            submission.rerun, submission.request_id = True, parent.next_request_id(digest)

    def pack_repeated_function(self, function: Function) -> None:
        """For `submit_calls`."""
        self.pack_function(self.spec.call, function, _MAX_REPEATED_FUNCTION)

    def submit_calls(self, items: Iterable[object], ids: list[str]) -> None:
        """Pickles each batch while the one before is being stored. `ids` grows as they are."""
        with ThreadPoolExecutor(1, "treadle-submit") as sender:
            sent: Future[None] | None = None
            for batch in (self._series if self._suits_series() else self._requests)(items):
                if sent is not None:
                    sent.result()
                sent = sender.submit(lambda it: ids.extend(self._send(it)), batch)
            if sent is not None:
                sent.result()

    def _suits_series(self) -> bool:
        """Whether the calls differ only in their arguments, and need no request id each."""
        has_own_ids = self._options.request_id is not None or self._parent is not None
        is_alike = not self.by_name and not self.spec.options.seed
        return is_alike and not has_own_ids and not self.server.in_job

    def _series(self, items: Iterable[object]) -> Iterator[service_pb2.SubmitJobsRequest]:
        """As `_requests`, but consecutive small items share one submission."""
        spec, dumps, plain = self.spec, pickle.dumps, _pickling.PLAIN
        self.mark(spec.call.arguments)
        self.seal([spec])
        request, size, count = service_pb2.SubmitJobsRequest(), 0, 0
        series: list[bytes] = []

        def end_series() -> None:
            if series:
                request.submissions.add(request_id=_new_request_id(), spec=spec, series=series)
                series.clear()

        def sealed() -> service_pb2.SubmitJobsRequest:
            end_series()
            self.seal(submission.spec for submission in request.submissions)
            return request

        for item in items:
            arguments: object = ((item,), {})
            data = dumps(arguments, 5) if type(item) in plain else self.dump(arguments, "an item")
            if len(data) <= _MAX_SERIES_ARGUMENTS:
                size += len(data) if series else len(data) + spec.ByteSize()
                series.append(data)
            else:
                end_series()
                added = request.submissions.add(request_id=_new_request_id(), spec=spec).spec
                size += spec.ByteSize() + payloads.pack(self.server, added.call.arguments, data)
            count += 1
            if size >= _BATCH_BYTES or count == _BATCH_JOBS:
                yield sealed()
                request, size, count = service_pb2.SubmitJobsRequest(), 0, 0
        if count:
            yield sealed()

    def _requests(self, items: Iterable[object]) -> Iterator[service_pb2.SubmitJobsRequest]:
        spec, are_plain = self.spec, True
        self.seal([spec])
        prefix, overhead = self._options.request_id or _new_request_id(), spec.ByteSize()
        request, size, seed = service_pb2.SubmitJobsRequest(), 0, spec.options.seed

        def sealed() -> service_pb2.SubmitJobsRequest:
            if not are_plain:
                self.seal(submission.spec for submission in request.submissions)
            return request

        of_function = self._fingerprint
        for index, item in enumerate(items):
            submission = request.submissions.add(request_id=f"{prefix}/{index}", spec=spec)
            added = submission.spec
            self._fingerprint = of_function and of_function.copy()
            if seed:  # The same as that item would get in a map.
                added.options.seed = f"{seed}/{index}"
            are_plain = are_plain and type(item) in _pickling.PLAIN
            size += overhead + self.pack_arguments(added.call, (item,), {}, "an item")
            if self._unsent:
                self.upload_packed()
            if self._parent is not None:
                self._mark_as_child(submission, self._parent)
            if size >= _BATCH_BYTES or len(request.submissions) == _BATCH_JOBS:
                yield sealed()
                request, size = service_pb2.SubmitJobsRequest(), 0
        if request.submissions:
            yield sealed()

    def seal(self, specs: Iterable[job_pb2.JobSpec]) -> None:
        """Names the runtime, the bundle and the shared values that all the pickles so far need."""
        self.upload_packed()
        if self.by_name:
            return
        server, process, specs = self.server, self._process, list(specs)
        if not self._is_placed:
            self._place(specs)
        environment = self._environment
        if self.placement.runtime == CLIENT and not process.path:
            process = process._replace(path=unusual_path())
        packages = {name.partition(".")[0] for name in self.needs.modules}
        # A request id must stand for the same contents in any process that repeats it.
        exact = self._options.request_id is not None
        limit = server.info.max_bundle_bytes
        bundle = server.bundler.bundle_for(packages, environment, process, limit, exact=exact)
        if self.source_bundle is not None:
            bundle = with_modules_of(self.source_bundle, bundle)
        if bundle is not None:
            self._bundles[bundle.id] = bundle
            packages |= bundle.installed
        for function in map(function_of, specs if bundle or self.needs.shared else ()):
            function.bundle = bundle.id if bundle else ""
            function.shared_blob_ids[:] = self.needs.shared
        installed = (name for name in packages if not server.bundler.ships(name))
        server.versions.check(installed, environment)

    def _place(self, specs: list[job_pb2.JobSpec]) -> None:
        self.placement = self.server.placer.place(
            self.needs.modules, self.server.info, follows_source=self.follows_client_python
        )
        if self.placement.reason:
            self._environment = self.server.environment(self.placement.runtime)
            for spec in (self.spec, *specs):
                self.placement.write(spec.options)

    def upload_missing(self, error: UploadGone, uploads: Counter[str]) -> bool:
        """Returns whether it is worth sending the job again.

        A bundle is uploaded only now, and a shared value again if the daemon has let it go.
        `uploads` counts those of each blob, for one sending.
        """
        missing = error.blob_id
        is_own = missing in (*self._bundles, *self._repeated, *self.needs.shared)
        if not is_own or uploads[missing] == _MAX_UPLOADS:
            return False
        uploads[missing] += 1
        if missing in self._bundles:
            payloads.upload_bytes(self.server, self._bundles[missing].data)
        elif missing in self._repeated:
            payloads.upload_bytes(self.server, self._repeated[missing])
        elif payloads.upload_shared(self.server, self.needs.shared[missing]) != missing:
            raise SerializationError("an array has been changed since put(); put it again")
        return True

    def _send(self, request: service_pb2.SubmitJobsRequest) -> list[str]:
        uploads: Counter[str] = Counter()
        while True:
            try:
                store = functools.partial(self.server.store, request, self._options.durable)
                return store() if self._options.adopt is None else self._options.adopt(store)
            except UploadGone as error:
                if not self.upload_missing(error, uploads):
                    raise


def plain_pickle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes | None:
    """That of a call's arguments, if they are small and need nothing. It is far quicker to make."""
    if not _pickling.PLAIN.issuperset(map(type, (*args, *kwargs.values()))):
        return None
    data = pickle.dumps((args, kwargs), 5)
    return data if len(data) <= payloads.MAX_EMBEDDED else None


def _new_request_id() -> str:
    """It starts with the time, so that the store's index of them grows at one end."""
    return f"{time.time_ns() // 1000:x}{os.urandom(10).hex()}"


def function_of(spec: job_pb2.JobSpec) -> payload_pb2.Payload:
    if spec.HasField("map_reduce"):
        return spec.map_reduce.functions
    if spec.HasField("lane"):
        return spec.lane.runner
    return spec.map.function if spec.HasField("map") else spec.call.function


def source_of(spec: job_pb2.JobSpec) -> job_pb2.Source:
    return spec.map.source if spec.HasField("map") else spec.map_reduce.source
