"""What mapreduce/copies.cc needs to know of the objects that are not built-in containers."""

import collections
import contextlib
import copyreg
import enum
import functools
import pickle
import types
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

import _treadle_engine


class TypeKind(enum.IntEnum):
    CONSTANT = 0
    """It cannot change, and is equal to itself wherever it is loaded."""
    OPAQUE = 1
    """It needs no copy, or can have none."""
    TUPLE = 2
    FROZEN = 3
    """A frozen dataclass, with either slots or a `__dict__`."""
    CONTAINER = 4
    INSTANCE = 5
    """All its state is in its `__dict__`."""
    ARRAY = 6
    OTHER = 7


# By name, so that none has to be imported.
_CONSTANTS = {
    "builtins": {"int", "float", "complex", "str", "bytes", "range", "ellipsis"},
    "datetime": {"date", "time", "datetime", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "ipaddress": {"IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network"},
    "pathlib": {"PurePosixPath", "PureWindowsPath", "PosixPath"},
    "re": {"Pattern"},
    "uuid": {"UUID"},
    "zoneinfo": {"ZoneInfo"},
}
_DEFINITIONS = (type, enum.Enum, types.ModuleType)
_OPAQUE = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.CodeType,
    types.GeneratorType,
    frozenset,
)
_PROTOCOL = (
    "__deepcopy__",
    "__getnewargs__",
    "__getnewargs_ex__",
    "__getstate__",
    "__reduce__",
    "__reduce_ex__",
    "__setstate__",
    "__slots__",
)
_VIEWS: list[type] = [type({}.keys()), type({}.values()), type({}.items()), types.MappingProxyType]
_REDUCERS: collections.ChainMap[type, Callable[[Any], Any]] = collections.ChainMap(
    copyreg.dispatch_table, {kind: cloudpickle.Pickler.dispatch_table[kind] for kind in _VIEWS}
)


def type_kind_of(kind: type) -> TypeKind:
    module = str(kind.__module__).partition(".")[0]
    if issubclass(kind, _DEFINITIONS) or kind.__name__ in _CONSTANTS.get(module, ()):
        return TypeKind.CONSTANT
    bases = {base.__name__ for base in kind.__mro__}
    if module == "numpy" and "generic" in bases and "void" not in bases:
        return TypeKind.CONSTANT
    if module == "numpy" and kind.__name__ == "ndarray":
        return TypeKind.ARRAY
    if kind is object or issubclass(kind, _OPAQUE):
        return TypeKind.OPAQUE
    if _has_finalizer(kind):
        return TypeKind.OTHER
    if issubclass(kind, tuple) and not kind.__dictoffset__:
        return TypeKind.TUPLE
    is_plain = kind.__base__ is not None and all(map(_is_plain, kind.__mro__[:-1]))
    has_only_dict = kind.__dictoffset__ and _adds_no_fields(kind)
    if _is_frozen(kind) and (has_only_dict or not kind.__dictoffset__):
        return TypeKind.FROZEN
    if is_plain and has_only_dict and kind not in _REDUCERS:
        return TypeKind.INSTANCE
    return TypeKind.OTHER


def _adds_no_fields(kind: type) -> bool:
    """Older Pythons count an instance's dict and its weak references in its size."""
    pointers = (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ == object.__basicsize__ + pointers * tuple.__itemsize__


def _has_finalizer(kind: type) -> bool:
    return isinstance(getattr(kind, "__del__", None), types.FunctionType)


def _is_frozen(kind: type) -> bool:
    # A base that is no dataclass might hold state of its own, unless it adds nothing to the size.
    return "__dataclass_params__" in vars(kind) and all(
        base.__dataclass_params__.frozen
        if hasattr(base, "__dataclass_params__")
        else _adds_no_fields(base)
        for base in kind.__mro__
    )


def _is_plain(base: type) -> bool:
    return not any(vars(base).get(name) for name in _PROTOCOL)


def take_apart(value: Any) -> tuple[Any, Any, Any]:
    """Gives a function that makes a copy, its arguments, and None or what `fill_copy` must add. Or
    else None, the finished copy, and None. What cannot be copied stands for itself."""
    kind = type(value)
    try:
        if kind is memoryview:
            return None, memoryview(value.tobytes()).cast(value.format, value.shape), None
        if _has_pandas_objects(value):
            return None, pickle.loads(cloudpickle.dumps(value)), None
        if hasattr(kind, "__deepcopy__"):
            return None, value.__deepcopy__({}), None
        reducer = _reduce_exception if isinstance(value, BaseException) else _REDUCERS.get(kind)
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    except (MemoryError, RecursionError):
        raise
    except Exception:
        return None, value, None
    if isinstance(recipe, str):  # It is the name of a global.
        return None, value, None
    make, arguments, state, members, pairs, set_state = (*recipe, None, None, None, None)[:6]
    if make is not None and _has_finalizer(kind):
        make = functools.partial(_make_dependent, value, make)
    if state is None and members is None and pairs is None:
        return make, arguments, None
    return make, arguments, [state, list(members or ()), list(pairs or ()), set_state]


def _make_dependent(original: object, make: Callable[..., Any], *arguments: Any) -> Any:
    """The copy must not release what the original owns, nor outlast that."""
    copy = make(*arguments)
    if copy is not original:
        _treadle_engine.skip_finalizer(copy)
        with contextlib.suppress(TypeError):  # It takes no weak references.
            weakref.finalize(copy, id, original).atexit = False
    return copy


def _reduce_exception(error: BaseException) -> tuple[Any, ...]:
    """Its own way loses the traceback, and calls an `__init__` that may take other arguments."""
    kind = type(error)
    base: Any = next(it for it in kind.__mro__ if it.__module__ == "builtins")
    _, arguments, *state = base.__reduce__(error)

    def make(*arguments: Any) -> BaseException:
        copy: BaseException = base.__new__(kind, *arguments)
        base.__init__(copy, *arguments)
        copy.__cause__, copy.__context__ = error.__cause__, error.__context__
        copy.__suppress_context__ = error.__suppress_context__
        return copy.with_traceback(error.__traceback__)

    return make, arguments, *state


def _has_pandas_objects(value: Any) -> bool:
    """A deep copy by pandas would share those."""
    if any(base.__name__ == "NDFrame" for base in type(value).__mro__):
        return any(
            kind.name == "object" for kind in (value.dtypes if value.ndim == 2 else [value.dtype])
        )
    return False


def fill_copy(copy: Any, contents: list[Any]) -> None:
    """As pickle does."""
    state, members, pairs, set_state = contents
    for member in members:
        copy.append(member)
    for key, member in pairs:
        copy[key] = member
    if state is None:
        return
    if set_state is not None:
        set_state(copy, state)
    elif hasattr(type(copy), "__setstate__"):
        copy.__setstate__(state)
    else:
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        if attributes:
            vars(copy).update(attributes)
        for name, member in (slots or {}).items():
            object.__setattr__(copy, name, member)
