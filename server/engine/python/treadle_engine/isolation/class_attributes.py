"""Each worker's own attributes of a class that a job's workers share.

A job has one copy of each of a script's classes, since instances pass between its workers. Where
their attributes may differ, the class has a descriptor that finds the worker's value.
"""

import contextlib
import weakref
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import _treadle_engine
from treadle._pickling import identity
from treadle._worker_state import STATE

from ..core.scope import current_scope

_ABSENT = object()
_JOBS: weakref.WeakKeyDictionary[type, str | None] = weakref.WeakKeyDictionary()


def install() -> None:
    _treadle_engine.hook_classes(_assign, _resolve)


def adopt(cls: type) -> None:
    """From now on, what a worker of this job assigns to the class is its own."""
    with identity.LOCK:
        _JOBS.setdefault(cls, _job_id())
        _treadle_engine.hook_class(cls)


def is_data(name: str) -> bool:
    """The standard library reads the others straight from the class, or keeps its own there."""
    is_reserved = name.startswith("_") and name.endswith("_")
    return not is_reserved and not name.startswith("_abc_")


def add(cls: type, name: str, value: object, load: Callable[[], object]) -> None:
    """`value` is this worker's. `load()` would give another worker its own."""
    with identity.LOCK:
        member = _treadle_engine.raw_members(cls).get(name)
        if type(member) is type(value):
            member = _replace(cls, name, value)
    if isinstance(member, _Attribute):
        member.load = member.load or load
        STATE.get().setdefault(member, value)


def _replace(cls: type, name: str, first: object) -> _Attribute:
    kind = _DataAttribute if hasattr(type(first), "__set__") else _Attribute
    _treadle_engine.set_raw_member(cls, name, attribute := kind(cls, name, first))
    return attribute


def _assign(cls: type, name: object, value: object = _ABSENT) -> bool:
    if not isinstance(name, str) or _JOBS.get(cls) != _job_id():
        return False
    with identity.LOCK:
        member = _treadle_engine.raw_members(cls).get(name, _ABSENT)
        if not isinstance(member, _Attribute):
            if not is_data(name) or hasattr(type(value), "__set__"):
                return False
            member = _replace(cls, name, member)
    if value is _ABSENT and member.own() is _ABSENT:
        raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
    STATE.get()[member] = value
    return True


def _resolve(members: Mapping[str, Any]) -> Mapping[str, Any]:
    own = {
        name: it.own() if isinstance(it, _Attribute) else it for name, it in dict(members).items()
    }
    return MappingProxyType({name: it for name, it in own.items() if it is not _ABSENT})


class _Attribute:
    def __init__(self, cls: type, name: str, first: object) -> None:
        self._class, self._name, self._first = cls, name, first
        self.load: Callable[[], object] | None = None

    def __get__(self, instance: object, cls: type | None = None) -> Any:
        try:
            value = STATE.get()[self]
        except KeyError:
            value = self.own()
        if value is _ABSENT:
            return self._inherited(instance, cls)
        bind = getattr(type(value), "__get__", None)
        return value if bind is None else bind(value, instance, cls)

    def own(self) -> Any:
        """A worker may meet the class in items that another has loaded."""
        if self not in STATE.get() and self.load and _job_id() == _JOBS.get(self._class):
            self.load()
        return STATE.get().get(self, self._first)

    def _inherited(self, instance: object, cls: type | None) -> Any:
        with contextlib.suppress(AttributeError):
            return getattr(super(self._class, cls if instance is None else instance), self._name)
        raise AttributeError(f"{self._class.__name__!r} has no attribute {self._name!r}")


class _DataAttribute(_Attribute):
    def __set__(self, instance: object, value: object) -> None:
        self.own().__set__(instance, value)

    def __delete__(self, instance: object) -> None:
        self.own().__delete__(instance)


def _job_id() -> str | None:
    scope = current_scope()
    return None if scope is None else scope._job_id
