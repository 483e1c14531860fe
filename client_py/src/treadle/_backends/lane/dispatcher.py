"""Where tasks enter: picks their route, and pickles what is not plain."""

import dataclasses
import inspect
import math
import threading
import time
from typing import Any

from treadle._backends import payloads
from treadle._backends.daemon.server import Daemon
from treadle._backends.extension import Native, Submit, Task, explain_absence, find
from treadle._backends.options import JobOptions
from treadle._backends.placement import Placement
from treadle._backends.submission import Submission
from treadle._bundles.loaded import IMPORTS
from treadle._bundles.modules import autoreloaded_cell
from treadle._pickling import Needs, dump
from treadle._pickling.guards import HASHED_BY_IDENTITY, guards_for
from treadle._worker.lane_runner import LaneRunner, dump_parts

from .functions import Functions, Packed
from .io_thread import IoThread
from .route import Route, RouteOwner

_MAX_LANES = 16
_MAX_SHARED = 64
_CACHED_FUNCTIONS = 256
_AVOIDED_SECONDS = 30
# Any other option needs what only the daemon keeps track of, or an engine that is not shared.
_LANE_OPTIONS = {"durable", "name", "meta", "queue", "priority", "timeout", "item_timeout"}
_LANE_OPTIONS |= {"retry_on", "on_error", "max_errors", "runtime"}


def extension_for(daemon: Daemon, options: JobOptions) -> Native | None:
    """None if such calls cannot take a lane."""
    if not options.names_set() <= _LANE_OPTIONS:
        return None
    if (native := find(daemon)) is None:
        explain_absence(daemon)
    return native


def _decline(function: object, args: object, kwargs: object) -> None:
    return None


class Dispatcher(RouteOwner):
    """Thread-safe. Whatever gives None leaves the task to be stored as a job."""

    def __init__(
        self, daemon: Daemon, options: JobOptions, native: Native, task_type: type
    ) -> None:
        super().__init__(daemon, options, native, task_type)
        self.quickly: Submit = _decline
        """Takes a function that it knows, and plain arguments, with no Python in between."""
        self._base_needs = Needs()
        self._functions = Functions(native, daemon.state, lambda it, needs: self._dump(it, needs))
        self._lock = threading.Lock()
        self._route: Route | None = None
        self._other_route: Route | None = None
        """Unless the options name a runtime, some tasks may belong in another."""
        self._avoided_until = 0.0

    def submit(self, function: Any, args: tuple[Any, ...], kwargs: Any) -> Task | None:
        self.daemon.connection.transport.check_usable()
        if not callable(function) or time.monotonic() < self._avoided_until:
            return None
        route = self._route
        packed = route and route.suits_caller() and self.native.look_up(route.cache, function)
        return self.send(packed or self._learn(function), args, kwargs)

    def send(self, packed: Packed | None, args: tuple[Any, ...], kwargs: Any) -> Task | None:
        if packed is None or (route := self._route_for(packed.needs, packed)) is None:
            return None
        if (task := route.submit(packed.function, args, kwargs)) is not None:
            return task
        needs = Needs(set(packed.needs.modules), dict(packed.needs.shared))
        parts = dump_parts((args, kwargs or {}), "the arguments", None, needs, **self._pickling())
        payloads.check_input_size(self.daemon, sum(map(len, parts)))
        route = self._route_for(needs, packed)
        return route and route.submit(packed.function, parts, None)

    def leave_if_in(self, queue: str) -> None:
        """Later tasks take a new lane, since this one may not have heard of a pause yet."""
        if self.options.queue == queue:
            with self._lock:
                self._end_routes()

    def avoid_lane(self) -> None:
        with self._lock:
            self._avoided_until = max(self._avoided_until, time.monotonic() + _AVOIDED_SECONDS)
            self._end_routes()

    def close(self) -> None:
        """Tasks that it has sent go on."""
        with self._lock:
            self._avoided_until = math.inf
            self._end_routes()

    def start_io_thread(self, route: Route) -> None:
        thread = IoThread(route)
        self.daemon.lane_threads[thread] = self
        try:
            threading.Thread(target=thread.run, name="treadle-lane", daemon=True).start()
        except RuntimeError as error:
            thread.give_up(error)

    def end_io_thread(self, thread: object) -> None:
        self.daemon.lane_threads.pop(thread, None)

    def _pickling(self) -> dict[str, Any]:
        return {}

    def _dump(self, function: object, needs: Needs) -> bytes:
        data = dump(function, "the function", None, needs, **self._pickling())
        payloads.check_input_size(self.daemon, len(data))
        return data

    def _pack(self, function: Any, cache: object) -> tuple[Packed, list[Any] | None]:
        """With its guards; which come first, so that they miss no change."""
        guards = guards_for(function, cache)
        return self._functions.pack(function, reusable=guards is not None), guards

    def _learn(self, function: Any) -> Packed | None:
        if not self.is_executor and inspect.iscoroutinefunction(function):
            return None  # A lane runs only as many at once as there are workers.
        missing = object()
        packed, guards = self._pack(function, missing)
        watched = self.daemon.bundler.guards()
        route = self._route_for(packed.needs, packed)
        is_key = type(function) in HASHED_BY_IDENTITY
        if route is not None and guards is not None and is_key and autoreloaded_cell() is None:
            if len(route.cache) >= _CACHED_FUNCTIONS:
                route.cache.clear()
            guards = [
                (it, name, route.cache if now is missing else now) for it, name, now in guards
            ]
            route.cache[function] = packed._replace(guards=(*watched, *guards))
        return packed if route else None

    def _route_for(self, needs: Needs, packed: Packed) -> Route | None:
        with self._lock:
            placement = self._switch_route(needs)
            version = self.daemon.bundler.version
            route, imports = self._route, (IMPORTS.total, autoreloaded_cell(), version)
            if route and route.job.state != packed.state:
                route = None
            if route and imports == route.imports_seen and route.job.needs.covers(needs):
                return route
            if time.monotonic() < self._avoided_until:
                return None
            job = self._new_job(packed, placement)
            job.needs.add(needs)
            if route and len(route.job.needs.shared) < _MAX_SHARED:
                job.needs.add(route.job.needs)
            job.seal([job.spec])
            if route and _same_environment(route.job, job):
                route.job.needs = job.needs
            elif len(self.daemon.lane_threads) < _MAX_LANES:
                job.spec.lane.ClearField("runner")
                self._replace_route(route := Route(self, job))
            else:
                return None
            route.imports_seen = IMPORTS.total, *imports[1:]
            return route

    def _switch_route(self, needs: Needs) -> Placement:
        """To that of the runtime in which such a task belongs."""
        placement = self.options.placement or self.daemon.placer.place(
            needs.modules | self._base_needs.modules, self.daemon.info
        )
        route = self._route or self._other_route
        if route and (route.job.placement.runtime == placement.runtime) != (route is self._route):
            self._route, self._other_route = self._other_route, self._route
            self.quickly = self._route.submit if self._route else _decline
        return placement

    def _new_job(self, packed: Packed, placement: Placement) -> Submission:
        given = self.options
        limits = [each for each in (given.timeout, given.item_timeout) if each]
        options = dataclasses.replace(
            given,
            name=given.name or packed.name,
            timeout=None,
            item_timeout=min(limits, default=None),
            on_error="raise",
            max_errors=None,
            retry_on=None,
        )
        job = Submission(self.daemon, options, LaneRunner, state=packed.state, placement=placement)
        job.spec.lane.SetInParent()
        job.add_initializer(self.initializer, self._base_needs)
        return job

    def _end_routes(self) -> None:
        self._replace_route(None)
        self._route, self._other_route = self._other_route, None
        self._replace_route(None)

    def _replace_route(self, route: Route | None) -> None:
        old, self._route = self._route, route
        self.quickly = route.submit if route else _decline
        if old is not None:
            old.cache.clear()
            old.caller.finish(False)


def _same_environment(old: Submission, new: Submission) -> bool:
    same_bundle = old.spec.lane.runner.bundle == new.spec.lane.runner.bundle
    return same_bundle and new.needs.shared.keys() <= old.needs.shared.keys()
