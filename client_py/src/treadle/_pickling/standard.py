"""What the standard library pickles only by name, for only one version, or not at all."""

import functools
import importlib
import sys
import typing
from collections.abc import Callable
from types import ModuleType
from typing import Any

import cloudpickle


def make_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def make_partial_method(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    return functools.partialmethod(function, *args, **keywords)


def finish_dispatcher(function: Any, registry: dict[type, Any]) -> None:
    functools.update_wrapper(function, registry[object])
    for kind, implementation in registry.items():
        function.register(kind, implementation)


def make_forward_ref(text: str) -> object:
    return typing.ForwardRef(text)


def make_union(members: tuple[Any, ...]) -> object:
    return typing.Union[members]  # noqa: UP007


def make_any() -> object:
    return Any


_WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "_lru_cache_wrapper": lambda it: (make_cached, (it.__wrapped__, it.cache_parameters())),
    "cached_property": lambda it: (type(it), (it.func,), {"attrname": it.attrname}),
    "ForwardRef": lambda it: (make_forward_ref, (it.__forward_arg__,)),
    "NewType": lambda it: (type(it), (it.__name__, it.__supertype__)),
    "Union": lambda it: (make_union, (it.__args__,)),
    "partialmethod": lambda it: (make_partial_method, (it.func, it.args, it.keywords)),
    "singledispatchmethod": lambda it: (type(it), (it.func,), {"dispatcher": it.dispatcher}),
    "TypeAliasType": lambda it: (make_any, ()),
}


# Classes that some versions define under another name than all of them offer.
_PUBLIC_NAMES = {
    ("re", "PatternError"): ("re", "error"),
    **{
        ("pathlib._local", name): ("pathlib", name)
        for name in (
            "Path",
            "PosixPath",
            "PurePath",
            "PurePosixPath",
            "PureWindowsPath",
            "WindowsPath",
        )
    },
}

# Each process has its own of these, which a copy would not stand for: the global generators with
# their methods, and the environment. An engine's are of the type PerThread.
_PROCESS_KINDS = (
    "PerThread",
    "Random",
    "RandomState",
    "_Environ",
    "builtin_function_or_method",
    "cython_function_or_method",
    "method",
)
_PROCESS_OBJECTS = {
    "random": ("_inst",),
    "numpy.random.mtrand": ("_rand",),
    "os": ("environ", "environb"),
}

KINDS = frozenset([*_WRAPPERS, *_PROCESS_KINDS, "function", "type"])
"""The names of the types that `reduce` may have something for."""


def make_public(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def reduce(obj: Any) -> Any:
    kind = type(obj)
    if kind is type:
        public = _PUBLIC_NAMES.get((obj.__module__, obj.__name__))
        return (make_public, public) if public else NotImplemented
    if kind.__name__ in _PROCESS_KINDS:
        return _reduce_by_name(obj)
    if kind.__name__ == "function":
        is_dispatcher = (
            obj.__code__.co_name == "wrapper"
            and obj.__globals__ is vars(functools)
            and hasattr(obj, "registry")
        )
        if not is_dispatcher or _is_importable(obj):
            return NotImplemented
        return (
            functools.singledispatch,
            (obj.__wrapped__,),
            dict(obj.registry),
            None,
            None,
            finish_dispatcher,
        )
    if kind.__module__ not in ("functools", "typing", "annotationlib") or _is_importable(obj):
        return NotImplemented
    return _WRAPPERS[kind.__name__](obj)


def _reduce_by_name(obj: Any) -> Any:
    if isinstance(getattr(obj, "__self__", None), ModuleType):
        return NotImplemented
    method = getattr(obj, "__name__", None)
    for module, names in _PROCESS_OBJECTS.items():
        for name in (*names, method):
            if isinstance(name, str) and getattr(sys.modules.get(module), name, None) is obj:
                return make_public, (module, name)
    return NotImplemented


def _is_importable(obj: object) -> bool:
    if not hasattr(obj, "__name__"):
        return False
    found = cloudpickle.cloudpickle._lookup_module_and_qualname(obj)
    return bool(found) and not cloudpickle.cloudpickle._is_registered_pickle_by_value(found[0])
