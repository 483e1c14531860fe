"""A worker that replaces `sys.stdout` or `sys.stderr` does so for itself alone."""

import itertools
import sys
from types import ModuleType
from typing import Any, NoReturn

from treadle._worker_state import STATE
from treadle_host.imports import is_importing

_KEPT_STREAMS = 8


class _Stream:
    """Native code such as `print` finds it in the dict of `sys`; Python, on the class."""

    def __init__(self, common: Any) -> None:
        self._common = common

    def __get__(self, module: object = None, kind: object = None) -> Any:
        return STATE.get().get(self, (self._common,))[-1]

    def __set__(self, module: object, stream: Any) -> None:
        """Code that has found this object in the dict of `sys` means the stream before the last."""
        streams = STATE.get().pop(self, ())
        if stream is self:
            streams = streams[:-1]
        elif stream is self._common:
            streams = ()
        elif is_importing() and not streams:
            self._common = stream
        else:
            earlier = itertools.takewhile(lambda it: it is not stream, streams)
            streams = (*earlier, stream)[-_KEPT_STREAMS:]
        if streams:
            STATE.get()[self] = streams

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__get__(), name)

    def write(self, text: str, /) -> object:
        return (stream := self.__get__()) is not None and stream.write(text)

    def flush(self) -> object:
        return (stream := self.__get__()) is not None and stream.flush()


class _AsModuleType(type):
    """importlib, like much other code, writes `type(sys)` for the type of all modules."""

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        if any(type(base) is cls for base in bases):
            plain = tuple(ModuleType if type(base) is cls else base for base in bases)
            return type(name, plain, members)
        return super().__new__(cls, name, bases, members)

    def __call__(cls, *arguments: Any, **options: Any) -> ModuleType:
        return ModuleType(*arguments, **options)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, ModuleType)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, ModuleType)


class _Sys(ModuleType, metaclass=_AsModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        """Without it, the interpreter would learn to read the module's dict directly."""
        raise AttributeError(f"module 'sys' has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return __import__, ("sys",)


def install() -> None:
    for name in ("stdout", "stderr"):
        vars(sys)[name] = stream = _Stream(getattr(sys, name))
        setattr(_Sys, name, stream)
    sys.__class__ = _Sys
