"""Functions of well-known packages that overwrite what the whole process shares."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .module_lock import ModuleLock

# By module: what they overwrite, and their names.
_FUNCTIONS = {
    "unittest.mock": ("what mock.patch replaces", ["_patch.__enter__", "_patch_dict.__enter__"]),
    "pandas._config.config": ("pandas' options", ["option_context", "set_option", "reset_option"]),
}


def _patch(module: ModuleType) -> None:
    what, paths = _FUNCTIONS[module.__name__]
    claim = functools.partial(ModuleLock().claim, what)
    for path in paths:
        owner_name, _, name = path.rpartition(".")
        owner = getattr(module, owner_name, module)
        if (original := getattr(owner, name, None)) is not None:
            setattr(owner, name, _claiming(original, claim))


def _claiming(original: Callable[..., Any], claim: Callable[[], None]) -> Callable[..., Any]:
    @functools.wraps(original)
    def claiming(*args: Any, **kwargs: Any) -> Any:
        # pandas sets options for a moment as it works, and that changes no result.
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("pandas."):
            claim()
        return original(*args, **kwargs)

    return claiming


PATCHES = dict.fromkeys(_FUNCTIONS, _patch)
