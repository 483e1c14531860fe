"""`os.environ` shows a worker its own changes, and its child processes get them."""

import _posixsubprocess
import functools
import os
from collections.abc import Iterator, MutableMapping
from typing import Any

from treadle._pickling.prepared import change_environment
from treadle._worker_state import STATE

from .ownership import owns_process

_putenv, _unsetenv = os.putenv, os.unsetenv


class _Variables(MutableMapping[bytes, bytes]):
    """It takes the place of the dict behind `os.environ` and `os.environb`."""

    def __init__(self, common: dict[bytes, bytes]) -> None:
        self.common = common

    def __getitem__(self, name: bytes) -> bytes:
        value = own_changes().get(name, self.common.get(name))
        if value is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[bytes]:
        return (name for name, value in (self.common | own_changes()).items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __setitem__(self, name: bytes, value: bytes | None) -> None:
        if owns_process():
            own_changes().pop(name, None)
            self.common.pop(name, None) if value is None else self.common.update({name: value})
        else:
            STATE.get().setdefault(_Variables, {})[name] = value

    def __delitem__(self, name: bytes) -> None:
        if name not in self:
            raise KeyError(name)
        self[name] = None


def own_changes() -> dict[bytes, bytes | None]:
    """None stands for a variable that is removed."""
    changes: dict[bytes, bytes | None] = STATE.get().get(_Variables, {})
    return changes


def _for_children() -> dict[bytes, bytes] | None:
    """None if it is that of the process."""
    exported = STATE.get().get(_export)
    if not exported:
        return None
    merged = vars(os.environ)["_data"].common | exported
    return {name: value for name, value in merged.items() if value is not None}


def _export(name: Any, value: Any = None, /) -> None:
    name, value = os.fsencode(name), None if value is None else os.fsencode(value)
    if owns_process():
        STATE.get().get(_export, {}).pop(name, None)
        _unsetenv(name) if value is None else _putenv(name, value)
    elif not name or b"=" in name or b"\0" in name + (value or b""):
        _putenv(name, value or b"")  # It raises the usual error.
    else:
        STATE.get().setdefault(_export, {})[name] = value


class Inheritance:
    """Where it is unpickled, it makes this worker's changes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return change_environment, (own_changes(),)


def patch_tempfile(module: Any) -> None:
    """It keeps the folder that it has found, which must not be by one job's `TMPDIR`."""
    find = module._gettempdir

    def find_own() -> Any:
        is_own = not own_changes().keys().isdisjoint([b"TMPDIR", b"TEMP", b"TMP"])
        return module._get_default_tempdir() if is_own else find()

    module._gettempdir = find_own


def install() -> None:
    variables = _Variables(vars(os.environ)["_data"])
    vars(os.environ)["_data"] = vars(os.environb)["_data"] = variables
    for name in ("putenv", "unsetenv"):
        setattr(os, name, _named(name, lambda *arguments: _export(*arguments)))
    for name in ("posix_spawn", "posix_spawnp"):
        setattr(os, name, _named(name, functools.partial(_spawn, getattr(os, name))))
    _posixsubprocess.fork_exec = functools.partial(_fork_exec, _posixsubprocess.fork_exec)
    os.register_at_fork(after_in_child=_export_for_real)


def _named(name: str, function: Any) -> Any:
    """So that it pickles as that of `os`."""

    def named(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    named.__module__, named.__name__, named.__qualname__ = "os", name, name
    return named


def _spawn(spawn: Any, path: Any, argv: Any, env: Any, /, **options: Any) -> Any:
    if env is None or env is os.environ:
        env = _for_children() or env
    return spawn(path, argv, env, **options)


def _fork_exec(fork_exec: Any, *arguments: Any) -> Any:
    before, given, after = arguments[:5], arguments[5], arguments[6:]
    if given is None and (variables := _for_children()) is not None:
        given = [b"=".join(pair) for pair in variables.items()]
    return fork_exec(*before, given, *after)


def _export_for_real() -> None:
    for name, value in STATE.get().pop(_export, {}).items():
        _unsetenv(name) if value is None else _putenv(name, value)
