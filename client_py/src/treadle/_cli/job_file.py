"""Loads the JOB.py of `treadle mapreduce`."""

import contextlib
import functools
import runpy
import sys
from pathlib import Path
from typing import Any

from .exits import Exit, fail, fail_with


def load_job(script: Path) -> dict[str, Any]:
    sys.path.insert(0, str(script.absolute().parent))
    try:
        # Under a name that cannot be imported, so that its functions travel whole.
        with contextlib.redirect_stdout(sys.stderr):
            names = runpy.run_path(str(script.absolute()), run_name="<job>")
    except (Exception, SystemExit) as error:
        fail_with(Exit.USAGE, f"cannot load {script}", error)
    functions = {name: names.get(name) for name in ("mapper", "combine", "reduce")}
    if functions["reduce"] is functools.reduce:  # Imported for the script's own use.
        functions["reduce"] = None
    for meant, written in (("combine", "combiner"), ("reduce", "reducer")):
        if written in names and functions[meant] is None:
            fail(Exit.USAGE, f"{script} defines `{written}`, which must be named `{meant}`")
    for name, function in functions.items():
        if not callable(function) and (function is not None or name == "mapper"):
            fail(Exit.USAGE, f"{script} must define `{name}` as a function")
    return functions
