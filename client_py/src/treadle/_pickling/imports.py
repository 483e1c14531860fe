"""Which modules a piece of code may import when it runs."""

import dis
import functools
from types import CodeType

RELATIVE = "."
"""Stands for the code's own package."""


@functools.lru_cache(maxsize=4096)
def imports_of(code: CodeType) -> frozenset[str]:
    """Also those of the functions in it, and those that it spells out for `import_module`."""
    names: set[str] = set()
    dynamic = False
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level = steps[index - 2].argval
            names.add(RELATIVE if level else step.argval)
        elif step.opname.startswith("LOAD_") and isinstance(step.argval, str):
            if dynamic and step.opname == "LOAD_CONST":
                names.add(RELATIVE if step.argval.startswith(".") else step.argval)
            dynamic = step.argval in ("import_module", "__import__")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= imports_of(constant)
    return frozenset(names)
