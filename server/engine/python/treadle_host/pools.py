"""Makes a process that stands in for a pool's like one that `spawn` has started."""

import linecache
import multiprocessing
import os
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
    process = multiprocessing.current_process()
    process.authkey, process.name = bytes.fromhex(pool["authkey"]), f"SpawnProcess-{os.getpid()}"
    # This process never outlives its program, so nothing need close the pipe that stands for that.
    state = vars(sys.modules["multiprocessing.process"])
    state["_parent_process"] = state["_ParentProcess"]("MainProcess", pool["pid"], os.pipe()[0])
    if pool["script"] is None:
        return
    text, path, package = pool["script"]
    script = sys.modules["__main__"] = sys.modules[_NAME] = ModuleType(_NAME)
    script.__file__, script.__package__ = path, package
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    exec(compile(text, path, "exec", dont_inherit=True), vars(script))
    for name in ("random", "numpy.random"):
        if pool["reseeds"] and name in sys.modules:
            sys.modules[name].seed()
