"""A function's code travels as its source, and as bytecode that only the same Python loads."""

import dataclasses
import io
import linecache
import pickle
import sys
import threading
import weakref
from types import CodeType
from typing import Any

import cloudpickle

from treadle._errors import SerializationError

from .source import Source

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

show_lines = False
"""Set where jobs run: tracebacks then show the lines that came with a function."""


@dataclasses.dataclass
class _Known:
    alive: "weakref.ref[CodeType]"
    source: Source | None
    is_inner: bool = False
    """`source` is that of a function around it."""
    bytecode: bytes | None = None


# By id, since code objects from different files can be equal.
_KNOWN: dict[int, _Known] = {}
_ORIGINALS: dict[int, tuple[CodeType, CodeType]] = {}
_SHOWING = threading.RLock()


def _remember(code: CodeType, source: Source | None, *, is_inner: bool = False) -> _Known:
    key, forget = id(code), _KNOWN.pop
    known = _KNOWN[key] = _Known(weakref.ref(code, lambda _: forget(key, None)), source, is_inner)
    return known


def send_as(code: CodeType, original: CodeType) -> None:
    """The engine has compiled `code` with changes, which must not travel."""
    _ORIGINALS[id(code)] = code, original


def _original(code: CodeType) -> CodeType:
    return _ORIGINALS.get(id(code), (code, code))[1]


def _known(code: CodeType) -> _Known:
    known = _KNOWN.get(id(code))
    if known is None or known.is_inner:
        from . import finding  # It imports ast, which most jobs' engines never need.

        known = _remember(code, finding.find_source(code, known.source if known else None))
    return known


def has_source(code: CodeType) -> bool:
    return _known(_original(code)).source is not None


def reduce(code: CodeType, foreign_target: str | None) -> tuple[Any, ...]:
    known = _known(code := _original(code))
    source = None if known.source is None else tuple(known.source)
    name = f"the function {getattr(code, 'co_qualname', code.co_name)!r} of {code.co_filename}"
    if foreign_target is None:
        known.bytecode = known.bytecode or _dump_bytecode(code)
        return make_code, (PYTHON_VERSION, known.bytecode, source, None if source else name)
    if source is None:
        raise SerializationError(
            f"there is no source for {name}, or that file has changed since it was loaded. It must "
            f"travel as source from Python {PYTHON_VERSION} to {foreign_target}, so define it in a "
            "file or a notebook cell"
        )
    return make_code, (PYTHON_VERSION, None, source, None)


class _BytecodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        if type(obj) is not CodeType:
            return super().reducer_override(obj)
        # The first text is the file's name, which cloudpickle 3.1.3 replaces.
        make, fields = cloudpickle.cloudpickle._code_reduce(obj)
        at = [type(each) for each in fields].index(str)
        return make, (*fields[:at], obj.co_filename, *fields[at + 1 :])


def _dump_bytecode(code: CodeType) -> bytes:
    buffer = io.BytesIO()
    _BytecodePickler(buffer).dump(code)
    return buffer.getvalue()


def make_code(version: str, bytecode: bytes | None, fields: Any, name: str | None) -> CodeType:
    source = None if fields is None else Source(*fields)
    code: CodeType
    if bytecode is not None and version == PYTHON_VERSION:
        code = pickle.loads(bytecode)
    elif source is not None:
        from .compiling import compile_cached

        code = compile_cached(source)
    else:
        raise foreign_code_error(str(name), version)
    if id(code) not in _KNOWN:
        _remember_all(code, source, is_inner=False)
    if show_lines and source is not None:
        _show(source)
    return code


def _remember_all(code: CodeType, source: Source | None, *, is_inner: bool) -> None:
    _remember(code, source, is_inner=is_inner and source is not None)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            _remember_all(constant, source, is_inner=True)


def _show(source: Source) -> None:
    if source.filename == "<string>":  # All generated code has that name.
        return
    lines = [f"{line}\n" for line in source.text.split("\n")]
    place = slice(source.first_line - 1, source.first_line - 1 + len(lines))
    with _SHOWING:
        shown = linecache.getlines(source.filename)
        if shown[place] != lines or linecache.cache.get(source.filename, ())[1:2] != (None,):
            shown = shown + ["\n"] * (place.stop - len(shown))
            shown[place] = lines
            # Without a time, the entry is never checked against a file.
            linecache.cache[source.filename] = (0, None, shown, source.filename)


def foreign_code_error(what: str, version: str) -> SerializationError:
    return SerializationError(
        f"{what} has no source, only bytecode of Python {version}, and this is {PYTHON_VERSION}"
    )
