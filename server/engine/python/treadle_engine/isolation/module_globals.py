"""Each worker's own values of the globals that a user's module overwrites.

The first worker to claim any of them is the holder until its job ends. It uses the module's own, so
later jobs find what it has left. Other workers get copies of what was there before it began.
"""

import importlib
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, cast

from treadle import TreadleError
from treadle._pickling.snapshots import IMMUTABLE
from treadle._worker_state import OUTLASTS_JOBS, STATE
from treadle_host.imports import is_importing, run_code

from .. import _native
from ..scope import current_scope
from .module_compiler import BUSY, GLOBALS, Compiled
from .rights import OWN_PROCESS

_ABSENT = object()
_SHARED = object()  # It stands for a value that can have no copy.
# A copy of one of these would be no use, or is not needed.
_NOT_COPIED = (threading.local, type, types.FunctionType, types.MethodType, types.ModuleType)
_DATA_PACKAGES = frozenset(
    {"builtins", "array", "argparse", "collections", "_io", "numpy", "pandas", "random", "types"}
)
_NAMESPACES: dict[str, dict[str, Any]] = {}
"""Of all the user's modules, by name."""


def run_module(module: types.ModuleType, compiled: Compiled) -> None:
    _NAMESPACES[module.__name__] = namespace = vars(module)
    if not compiled.names:
        run_code(compiled.code, namespace)
        return
    namespace[BUSY], namespace[GLOBALS] = False, (own := ModuleGlobals(namespace, compiled))
    run_code(compiled.code, namespace)
    own.note_aliases()
    if type(module) is types.ModuleType:
        attributes = {name: own.as_attribute(name) for name in compiled.names}
        module.__class__ = type("module", (_Module,), attributes)


class _Module(types.ModuleType):
    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)

    def __getattr__(self, name: str) -> NoReturn:
        """Without it, the interpreter would read a module's dict and pass over its properties."""
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}", name=name)


class _Worker:
    """What one worker has of one module. It lasts as long as the worker's state."""

    def __init__(self) -> None:
        self.scope = None if OUTLASTS_JOBS in STATE.get() else current_scope()
        self.claimed: set[str] = set()
        self.values: dict[str, Any] = {}
        self.is_holder = False

    def has_ended(self) -> bool:
        return self.scope is not None and self.scope._has_ended


class ModuleGlobals:
    """Thread-safe."""

    def __init__(self, namespace: dict[str, Any], compiled: Compiled) -> None:
        self._namespace = namespace
        self._changed, self._members = compiled.changed, compiled.members
        self._aliased: set[str] = set()
        self._lock = threading.RLock()
        self._workers = 0
        self._holder: Callable[[], _Worker | None] = lambda: None
        self._before: dict[str, Any] = {}
        """What the holder has claimed, as it was then."""

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # It is among the globals of functions whose original code travels.

    def note_aliases(self) -> None:
        """What else holds a value would not see a worker's copy of it."""
        alone = {"value": object()}
        for name in self._changed:
            is_held = sys.getrefcount(self._namespace.get(name)) > sys.getrefcount(alone["value"])
            if is_held and self._namespace.get(name) is not None:
                self._aliased.add(name)

    def claim(self, *names: str) -> None:
        """The caller is about to overwrite them."""
        worker = STATE.get().get(self)
        if worker is not None and worker.claimed.issuperset(names):
            return
        if current_scope() is None or is_importing():
            return
        with self._lock:
            worker = self._own_worker()
            for name in names:
                if name not in worker.claimed:
                    self._claim(worker, name)
                    worker.claimed.add(name)

    def __getitem__(self, name: str) -> Any:
        value = self._values_for(name).get(name, _ABSENT)
        if value is _ABSENT:
            raise NameError(f"name {name!r} is not defined", name=name)
        return value

    def __setitem__(self, name: str, value: object) -> None:
        self._values_for(name)[name] = value

    def __delitem__(self, name: str) -> None:
        self[name]
        values = self._values_for(name)
        values.pop(name) if values is self._namespace else values.update({name: _ABSENT})

    def as_attribute(self, name: str) -> property:
        def get(_: object) -> Any:
            try:
                return self[name]
            except NameError:
                raise AttributeError(name) from None

        def put(_: object, value: object) -> None:
            self.claim(name)
            self[name] = value

        def delete(module: object) -> None:
            get(module)
            self.claim(name)
            del self[name]

        return property(get, put, delete)

    def _values_for(self, name: str) -> dict[str, Any]:
        worker: _Worker | None = STATE.get().get(self)
        if worker is not None and name in worker.values:
            return worker.values
        if name not in self._before or (worker is not None and worker.is_holder):
            return self._namespace
        with self._lock:
            before = self._before.get(name, _SHARED) if self._is_held() else _SHARED
            if before is _SHARED or current_scope() is None:
                return self._namespace
            worker = self._own_worker()
            worker.values[name] = self._copy(name, before)
            return worker.values

    def _own_worker(self) -> _Worker:
        state = STATE.get()
        if self not in state:
            state[self] = worker = _Worker()
            self._count_workers(1)
            weakref.finalize(worker, self._count_workers, -1).atexit = False
        return cast("_Worker", state[self])

    def _count_workers(self, change: int) -> None:
        with self._lock:
            self._workers += change
            self._namespace[BUSY] = self._workers > 0
            self._is_held()

    def _is_held(self) -> bool:
        """Lets go of the copies if it is not."""
        holder = self._holder()
        if holder is None or holder.has_ended():
            self._holder, self._before = lambda: None, {}
            return False
        return True

    def _claim(self, worker: _Worker, name: str) -> None:
        if name in worker.values:
            return
        is_held, value = self._is_held(), self._namespace.get(name, _ABSENT)
        is_copyable = name not in self._changed or not self._is_aliased(name, value)
        # An executor's workers last too long to hold what they need not.
        if not is_held and not worker.has_ended() and (worker.scope or not is_copyable):
            worker.is_holder, self._holder = True, weakref.ref(worker)
        if worker.is_holder:
            self._before[name] = self._copy(name, value) if is_copyable else _SHARED
        elif is_copyable:
            worker.values[name] = self._copy(name, self._before.get(name, value))
        else:
            raise TreadleError(
                f"this code overwrites {self._namespace['__name__']}.{name} while another worker "
                "does, and workers are threads of one process. It cannot have its own copy, since "
                "other objects refer to that value. Guard it with a lock, keep it in "
                f"treadle.current().local, or give the job a process of its own: {OWN_PROCESS}"
            )

    def _copy(self, name: str, value: object) -> Any:
        return _native.deep_copy(value) if name in self._changed and _is_data(value) else value

    def _is_aliased(self, name: str, value: object) -> bool:
        if isinstance(value, type | types.ModuleType):
            members = (getattr(value, it, None) for owner, it in self._members if owner == name)
            return any(map(_is_data, members))
        others = (it.copy() for it in list(_NAMESPACES.values()) if it is not self._namespace)
        is_imported = (it is value for each in others for it in each.values())
        return _is_data(value) and (name in self._aliased or any(is_imported))


def _is_data(value: object) -> bool:
    """The objects of other packages, such as loggers and connections, are meant to be shared."""
    if value is _ABSENT or type(value) in IMMUTABLE or isinstance(value, _NOT_COPIED):
        return False
    module = str(type(value).__module__)
    return module in _NAMESPACES or module.partition(".")[0] in _DATA_PACKAGES
