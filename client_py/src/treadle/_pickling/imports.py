"""Which modules a piece of code may import when it runs."""

import dis
import functools
import importlib
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, ModuleType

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
            if step.argval == "treadle":  # Where a job can run depends on which parts it uses.
                names.update(f"treadle.{part}" for part in steps[index - 1].argval or ())
        elif step.opname.startswith("LOAD_") and isinstance(step.argval, str):
            if dynamic and step.opname == "LOAD_CONST":
                names.add(RELATIVE if step.argval.startswith(".") else step.argval)
            dynamic = step.argval in ("import_module", "__import__")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= imports_of(constant)
    return frozenset(names)


def submodules_used(code: CodeType, values: Iterable[object]) -> Iterator[ModuleType]:
    """The imported submodules that it may reach as attributes of the packages among `values`.

    Importing a package does not import those.
    """
    for package in values:
        if isinstance(package, ModuleType) and "__path__" in (members := vars(package)):
            for name in _names_in(code):
                module, imported = members.get(name), sys.modules.get(f"{package.__name__}.{name}")
                if isinstance(module, ModuleType) and module is imported:
                    yield module
                    yield from submodules_used(code, [module])


class Submodule:
    """Imports that module as it is loaded, if the package there has it.

    A function may only seem to use it, and another version of the package may do without it.
    """

    def __init__(self, name: str) -> None:
        self.name = sys.intern(name)  # So that it pickles the same in any process.

    def __reduce__(self) -> tuple[object, ...]:
        return make_submodule, (self.name,)


def make_submodule(name: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if "." not in (error.name or "") or not f"{name}.".startswith(f"{error.name}."):
            raise


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> tuple[str, ...]:
    """Also those of the functions, classes and comprehensions in it."""
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return tuple(sorted(set(code.co_names).union(*inner)))
