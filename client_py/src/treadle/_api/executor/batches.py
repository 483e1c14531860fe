"""Turns an executor's calls into the items of a map."""

import dataclasses
import hashlib
import itertools
import types
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from treadle._backends import inputs, payloads
from treadle._backends.daemon.server import Daemon
from treadle._backends.options import JobOptions, name_of
from treadle._backends.placement import Placement
from treadle._backends.submission import Submission
from treadle._bundles.client_state import ClientState
from treadle._pickling import PLAIN, Needs, dump
from treadle._pickling.guards import HASHED_BY_IDENTITY, Guard, guards_for, still_hold
from treadle._pickling.namespaces import Versions
from treadle._pickling.snapshots import Snapshots
from treadle._worker.executor_tasks import Runner, Task

# Above this, a pickle that every batch would repeat is uploaded instead.
_MAX_REPEATED = 16 << 10
_KEPT_FUNCTIONS = 256
_KEPT_BYTES = 64 << 20
_MISSING = object()


class Packed(NamedTuple):
    key: int
    data: object
    needs: Needs


class Function(NamedTuple):
    """A callable as it was when it was submitted."""

    packed: Packed
    reusable: bool
    name: str
    state: ClientState


class Call(NamedTuple):
    future: "Future[Any]"
    function: Function
    arguments: object
    """As in a Task."""
    needs: Needs | None


class Batcher:
    """Thread-safe."""

    def __init__(
        self, daemon: Daemon, options: JobOptions, initializer: object, initargs: Sequence[Any]
    ) -> None:
        self._daemon = daemon
        self._options = options
        self.queue = options.queue
        self.id = uuid.uuid4().hex
        self._keys = itertools.count()
        self.versions = Versions(shares_globals=initializer is not None, script=daemon.state.script)
        self._target = daemon.environment((options.placement or Placement()).runtime).python_version
        self._guarded: dict[object, tuple[Function, list[Guard]]] = {}
        self._by_digest: dict[bytes, Packed] = {}
        self._kept_bytes = 0
        self.initializer = Packed(0, None, Needs())
        if initializer is not None:
            self.initializer = self._pack((initializer, tuple(initargs)), "the initializer")
            if daemon.state.script is not None:
                daemon.state.script.note_initializer(initializer)

    def capture(self, function: object) -> Function:
        """Pickles it, unless all that it refers to is known to be as it was before."""
        if not callable(function):
            raise TypeError(f"{type(function).__name__!r} object is not callable")
        is_key = type(function) in HASHED_BY_IDENTITY
        known = self._guarded.get(function) if is_key else None
        state = self._daemon.state.read()
        if known is not None and known[0].state == state and still_hold(known[1], _MISSING):
            return known[0]
        guards = guards_for(function, _MISSING) if is_key else None
        reusable = isinstance(function, types.FunctionType | type)
        captured = Function(
            self._pack(function, "the function"), reusable, name_of(function), state
        )
        if guards is not None:
            if len(self._guarded) >= _KEPT_FUNCTIONS:
                self._guarded.clear()
            self._guarded[function] = captured, guards
        return captured

    def call(
        self,
        future: "Future[Any]",
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None,
    ) -> Call:
        """Fixes the arguments as they are now. Without `kwargs`, `args` is a chunk of them."""
        if kwargs is not None and not kwargs and PLAIN.issuperset(map(type, args)):
            return Call(future, function, args, None)
        needs = Needs()
        data = self._dump(args if kwargs is None else (args, kwargs), "the arguments", needs)
        return Call(future, function, [data] if kwargs is None else data, needs)

    def snapshots(self) -> Snapshots:
        """For the arguments of a chunk."""
        return Snapshots(self._target, versions=self.versions)

    def build(self, calls: Sequence[Call]) -> Submission:
        """The calls have the same state."""
        first = calls[0].function
        options = dataclasses.replace(self._options, name=self._options.name or first.name)
        job = Submission(self._daemon, options, Runner, state=first.state)
        job.add_initializer(self.initializer.data, self.initializer.needs)
        functions: dict[int, tuple[object, bool]] = {}
        for _, (packed, reusable, _, _), _, needs in calls:
            if packed.key not in functions:
                functions[packed.key] = (packed.data, reusable)
                job.needs.add(packed.needs)
            if needs is not None:
                job.needs.add(needs)
        self._fill(job, functions, [(it.function.packed.key, it.arguments) for it in calls])
        return job

    def build_packed(
        self, calls: Sequence[tuple[tuple[int, bytes, bool], object]], lane: Submission
    ) -> Submission:
        """For the calls that `lane` was to run: a function's key, pickle and whether it can be
        reused; and what pickles as (args, kwargs). Any thread may call it."""
        options = dataclasses.replace(self._options, name=lane.spec.options.name)
        job = Submission(self._daemon, options, Runner, state=lane.state, placement=lane.placement)
        job.add_initializer(self.initializer.data, self.initializer.needs)
        job.needs.add(lane.needs)
        functions = {key: (data, reusable) for (key, data, reusable), _ in calls}
        tasks = [(it[0], self._dump(call, "the arguments", job.needs)) for it, call in calls]
        self._fill(job, functions, tasks)
        return job

    def _fill(self, job: Submission, functions: dict[int, Any], tasks: Sequence[Task]) -> None:
        job.spec.map.eager = True
        runner = Runner(self.id, self.initializer.data, functions, job.state.settings)
        job.pack(job.spec.map.function, runner, "the function")
        inputs.fill_source(job, job.spec.map.source, tasks)

    def _pack(self, value: object, what: str) -> Packed:
        """The same bytes as before keep their key, by which a worker finds its copy."""
        needs = Needs()
        data = self._dump(value, what, needs)
        digest = hashlib.sha256(data).digest()
        if (packed := self._by_digest.get(digest)) is None:
            sent = payloads.put(self._daemon, data) if len(data) > _MAX_REPEATED else data
            self._kept_bytes += len(data)
            if len(self._by_digest) >= _KEPT_FUNCTIONS or self._kept_bytes > _KEPT_BYTES:
                self._by_digest, self._kept_bytes = {}, 0
            packed = self._by_digest.setdefault(digest, Packed(next(self._keys), sent, needs))
        return packed

    def _dump(self, value: object, what: str, needs: Needs) -> bytes:
        return dump(value, what, self._target, needs, versions=self.versions)
