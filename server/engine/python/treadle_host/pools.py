"""Makes a process that stands in for a pool's like one that `spawn` has started."""

import linecache
import multiprocessing
import sys
from types import ModuleType
from typing import Any

# Under this name a script's guard is false. In the caller, it is another name for `__main__`.
_NAME = "__mp_main__"
# A module that is dropped takes its globals along.
_replaced = sys.modules["__main__"]


def take_over(pool: dict[str, Any]) -> None:
    """`pool` is a treadle._bundles.client_state.Pool. Raises whatever the script does."""
    sys.argv = list(pool["argv"])
    multiprocessing.current_process().authkey = bytes.fromhex(pool["authkey"])
    if pool["script"] is None:
        return
    text, path, package = pool["script"]
    script = sys.modules["__main__"] = sys.modules[_NAME] = ModuleType(_NAME)
    script.__file__, script.__package__ = path, package
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    exec(compile(text, path, "exec", dont_inherit=True), vars(script))
