"""Classes that travel by value.

What the standard library has generated for a dataclass, a named tuple or an enum has no source, and
suits only one version of Python. So it stays behind, and is made again where the class arrives.
"""

import collections
import contextvars
import dataclasses
import enum
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

from . import code, enums, identity, namespaces

Attributes = dict[str, Any]

on_finished: Callable[[type], None] | None = None
"""Sees each class that has been loaded, once it is complete."""
on_loaded: Callable[[type, Attributes], None] | None = None
"""Sees the attributes that each pickle brings for a class, of which the class keeps the first."""

JOB: contextvars.ContextVar[object] = contextvars.ContextVar("job")
"""Set where one job after another uses an owner's classes. Each gives them its own attributes."""

_JOBS: "weakref.WeakKeyDictionary[type, tuple[object, set[str]]]" = weakref.WeakKeyDictionary()
_FINISHED: "weakref.WeakSet[type]" = weakref.WeakSet()

# Some versions keep these, and others would take them for a protocol's members.
_BOOKKEEPING = (
    "__annotate__",
    "__callable_proto_members_only__",
    "__classdictcell__",
    "__firstlineno__",
    "__non_callable_proto_members__",
    "__protocol_attrs__",
    "__static_attributes__",
)
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
_FIELD_MARKERS = {"_FIELD_CLASSVAR": typing.ClassVar, "_FIELD_INITVAR": dataclasses.InitVar}


def reduce(
    cls: type, reduction: tuple[Any, ...], versions: namespaces.Versions | None
) -> tuple[Any, ...]:
    """Amends cloudpickle's `reduction`."""
    _FINISHED.add(cls)
    make, arguments, (attributes, _) = reduction[:3]
    tracker, arguments = arguments[-2], (*arguments[:-2], None, None)
    if "__annotations_cache__" in attributes:  # Where 3.14 keeps them.
        attributes["__annotations__"] = attributes.pop("__annotations_cache__")
    attributes = {
        name: value
        for name, value in attributes.items()
        if name not in _BOOKKEEPING and not _is_machinery(value)
    }
    recipe: dict[str, Any] = {}

    if issubclass(cls, enum.Enum):
        make, arguments = enums.make_enum, enums.describe(cls)
        recipe["members"] = enums.members_attributes(cls)
        attributes = enums.own_attributes(cls, attributes)
    elif issubclass(cls, tuple) and {"_fields", "_make"} <= vars(cls).keys():
        fields, defaults = vars(cls)["_fields"], cls.__new__.__defaults__
        make, arguments = make_named_tuple, (cls.__name__, fields, defaults)
        generated = {*fields, *vars(_Pair)} - {"__module__", "__doc__", "__repr__"}
        attributes = {name: value for name, value in attributes.items() if name not in generated}
    elif typing.is_typeddict(cls):
        arguments = (*arguments[:2], (typing.TypedDict,), *arguments[3:])
    elif "__slots__" in attributes:
        # Without real slots, its instances would gain a __dict__ that the original cannot take.
        arguments[3]["__slots__"] = attributes.pop("__slots__")

    if "__dataclass_fields__" in attributes:
        recipe["dataclass"] = _dataclass_recipe(attributes)
    if versions is not None:
        own = {name: it for name, it in attributes.items() if not _is_declaration(name, it)}
        recipe["changed"] = versions.changes(tracker, own)
    return (
        identity.make_class,
        (tracker, make, arguments),
        (attributes, recipe),
        None,
        None,
        finish_class,
    )


_Pair = collections.namedtuple("_Pair", "")


def _is_machinery(value: object) -> bool:
    """Whether it is a function that the standard library puts in classes as they are made."""
    function = value.__func__ if isinstance(value, classmethod | staticmethod) else value
    return isinstance(function, types.FunctionType) and (
        function.__globals__.get("__name__") in ("collections", "enum", "typing")
    )


def _is_declaration(name: str, value: object) -> bool:
    """Such as `__module__` or `__annotations__`."""
    return name == "_abc_impl" or (name.startswith("__") and not callable(value))


def _dataclass_recipe(attributes: Attributes) -> tuple[Any, ...]:
    """Takes what was generated out of `attributes`."""
    parameters = attributes.pop("__dataclass_params__")
    options = {name: getattr(parameters, name) for name in _DATACLASS_OPTIONS}
    options["match_args"] = False  # It is among the attributes.
    fields = []
    for field in attributes.pop("__dataclass_fields__").values():
        given = {name: getattr(field, name) for name in _FIELD_OPTIONS}
        given = {name: value for name, value in given.items() if value is not dataclasses.MISSING}
        given["metadata"] = dict(field.metadata)
        fields.append((field.name, field._field_type.name, field.type, given))
    for name in [name for name, value in attributes.items() if _is_generated(name, value)]:
        del attributes[name]
    return options, fields


def _is_generated(name: str, value: object) -> bool:
    function = getattr(value, "__wrapped__", value) if name == "__repr__" else value
    if not isinstance(function, types.FunctionType):
        return False
    if name == "__replace__":
        return function.__module__ == "dataclasses"
    if hasattr(function.__code__, "co_qualname"):
        return function.__code__.co_qualname.startswith("__create_fn__.")
    is_dunder = name.startswith("__")
    return (
        is_dunder
        and function.__code__.co_filename == "<string>"
        and not code.has_source(function.__code__)
    )


def make_named_tuple(name: str, fields: tuple[str, ...], defaults: Any) -> Any:
    return collections.namedtuple(name, fields, rename=True, defaults=defaults)


def finish_class(cls: Any, state: tuple[Attributes, dict[str, Any]]) -> None:
    attributes, recipe = state
    with identity.LOCK:
        if on_loaded is not None and identity.is_copy(cls):
            on_loaded(cls, attributes)
        if cls in _FINISHED:
            _update(cls, attributes, recipe.get("changed"))
            return
        _FINISHED.add(cls)
        cloudpickle.cloudpickle._class_setstate(cls, (attributes, {}))
        for name, own in recipe.get("members", {}).items():
            vars(cls[name]).update(own)
        if "dataclass" in recipe:
            _make_dataclass(cls, *recipe["dataclass"])
            cloudpickle.cloudpickle._class_setstate(cls, (attributes, {}))
        if "__protocol_attrs__" in vars(cls):  # Since 3.12 they are found as it is made.
            cls.__protocol_attrs__ = typing._get_protocol_attrs(cls)  # type: ignore[attr-defined]
            if attributes.get("_is_runtime_protocol"):
                typing.runtime_checkable(cls)
        if "changed" in recipe:
            namespaces.news(cls, attributes, recipe["changed"], ())
        if job := JOB.get(None):
            _JOBS[cls] = job, set(vars(cls))
    if on_finished is not None:
        on_finished(cls)


def _update(cls: type, attributes: Attributes, changed: dict[str, int] | None) -> None:
    """An original must not get the copies of its methods, with their copies of the globals."""
    if changed is not None:
        attributes = namespaces.news(cls, attributes, changed, vars(cls))
    elif (job := JOB.get(None)) and (known := _JOBS.get(cls)) and known[0] is not job:
        _JOBS[cls] = job, known[1]
        if identity.is_copy(cls):
            for name in vars(cls).keys() - known[1] - {"__slotnames__"}:
                delattr(cls, name)
    else:
        return
    if identity.is_copy(cls):
        for name, value in attributes.items():
            if not _is_declaration(name, value):
                setattr(cls, name, value)


def _make_dataclass(cls: Any, options: dict[str, bool], fields: list[Any]) -> None:
    """Declares inherited fields too, since in a cycle a class may be finished before its base."""
    before = dict(vars(cls))
    cls.__annotations__ = {name: _FIELD_MARKERS.get(kind, object) for name, kind, _, _ in fields}
    for name, kind, _, given in fields:
        if kind == "_FIELD" and "default" in given and type(given["default"]).__hash__ is None:
            # 3.10 allows such a default, and later versions do not.
            given = dict(given)
            given["default_factory"] = lambda default=given.pop("default"): default  # noqa: B008
        setattr(cls, name, dataclasses.field(**given))
    dataclasses.dataclass(cls, **options)

    cls.__annotations__ = {name: annotation for name, _, annotation, _ in fields}
    for name, _, annotation, _ in fields:
        cls.__dataclass_fields__[name].type = annotation
        if name in before:
            setattr(cls, name, before[name])
        elif name in vars(cls):
            delattr(cls, name)
