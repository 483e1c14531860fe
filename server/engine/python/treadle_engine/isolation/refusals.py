"""What the kernel or the C library keeps for the whole process, which no thread can have alone."""

import _locale
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from treadle import TreadleError

from .environment import own_changes
from .ownership import OWN_PROCESS, owns_process

_setlocale = _locale.setlocale


def install() -> None:
    for name in ("chdir", "fchdir"):
        _guard(os, name, "working directory", _is_another_folder)
    _guard(time, "tzset", "time zone", _is_another_zone)
    _guard(_locale, "setlocale", "locale", _is_another_locale)
    if locale := sys.modules.get("locale"):
        vars(locale)["_setlocale"] = _locale.setlocale


def _guard(module: Any, name: str, what: str, would_change: Callable[..., bool]) -> None:
    original = getattr(module, name)

    @functools.wraps(original)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if not owns_process() and would_change(*args, **kwargs):
            raise TreadleError(
                f"{name}() would change the {what} of other workers too, which are threads of the "
                f"same process. Give the job a process of its own: {OWN_PROCESS}"
            )
        return original(*args, **kwargs)

    guarded.__module__ = module.__name__  # So that it pickles by the name under which it is found.
    setattr(module, name, guarded)


def _is_another_folder(path: Any = None, fd: Any = None) -> bool:
    return not os.path.samestat(os.stat(fd if path is None else path), os.stat("."))


def _is_another_zone() -> bool:
    common = vars(os.environ)["_data"].common.get(b"TZ")
    return bool(own_changes().get(b"TZ", common) != common)


def _is_another_locale(category: int, name: str | None = None, /) -> bool:
    if name is None or category == _locale.LC_CTYPE:  # Python has set that one as it started.
        return False
    wanted = name or os.environ.get("LC_ALL") or os.environ.get("LANG") or "C"
    return _languages(wanted) != _languages(_setlocale(category))


def _languages(name: str) -> set[str]:
    """`name` may be such as "de_DE.UTF-8", or "LC_CTYPE=C.UTF-8;LC_NUMERIC=C"."""
    parts = (part for part in name.split(";") if not part.startswith("LC_CTYPE="))
    return {part.rpartition("=")[2].partition(".")[0].replace("POSIX", "C") for part in parts}
