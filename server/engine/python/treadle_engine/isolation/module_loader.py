"""Imports the user's own modules into an engine, whose calls and items share them."""

import functools
import importlib
import os
import sys
import threading
from importlib import machinery
from types import ModuleType
from typing import Any

import _treadle_engine
import treadle_host
from treadle._pickling.snapshots import IMMUTABLE
from treadle._worker.own_code import is_own
from treadle_host.bundles import SourceLoader, add_path_hook
from treadle_host.imports import run_code

from .lazy_fills import FILLING, FILLS, Fills
from .module_compiler import CLAIM, Site, compile_module
from .module_lock import ModuleLock
from .overwrites import Kind


class Loader(SourceLoader):
    def exec_module(self, module: ModuleType) -> None:
        # A process switches only where code waits, and a lock held there would stop its worker.
        guards_fills = not _treadle_engine.config().runtime
        code = compile_module(*self.read(), _is_own, guards_fills=guards_fills)
        vars(module)[CLAIM], vars(module)[FILLS] = _Claim(vars(module)), Fills(vars(module))
        vars(module)[FILLING] = 0
        run_code(code, vars(module))
        if type(module) is ModuleType:
            module.__class__ = _Module


class _Module(ModuleType):
    """Code anywhere may assign to its attributes, such as a script's."""

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("__"):
            vars(self)[CLAIM].lock.claim(f"{self.__name__}.{name}")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


class _Claim:
    """Takes the lock for one module's code, unless the globals' values show that it need not."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.lock = ModuleLock()
        self._namespace = namespace
        self._overwritten: dict[Site, str | None] = {}

    def __call__(self, site: Site) -> None:
        if site not in self._overwritten:
            names = (name for name, kind in site if self._is_overwritten(name, kind))
            first = next(names, None)
            self._overwritten[site] = first and f"{self._namespace['__name__']}.{first}"
        if what := self._overwritten[site]:
            self.lock.claim(what)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # It is among the globals of functions whose original code travels.

    def _is_overwritten(self, name: str, kind: Kind) -> bool:
        value = self._namespace.get(name)
        if kind == "name" or value is None:
            return True
        if type(value) in IMMUTABLE or isinstance(value, threading.local):
            return False
        if kind == "view":
            return isinstance(value, memoryview) or hasattr(type(value), "__array__")
        if kind == "method":
            classes = (value if isinstance(value, type) else type(value)).__mro__
            return any(it.__module__ == self._namespace["__name__"] for it in classes)
        return kind == "member" or not isinstance(value, type | ModuleType)


@functools.cache
def _is_own(package: str) -> bool:
    if package in sys.stdlib_module_names or not (spec := machinery.PathFinder.find_spec(package)):
        return False
    return spec.loader is None or isinstance(spec.loader, Loader)


def load_uninstalled() -> None:
    """From now on, any module that is not installed counts as the user's own."""
    ours = os.path.join(os.path.dirname(treadle_host.__path__[0]), "")

    def is_uninstalled(path: str) -> bool:
        return os.path.isdir(path) and is_own(path) and not path.startswith(ours)

    add_path_hook(is_uninstalled, Loader)
    sys.path_importer_cache.clear()
