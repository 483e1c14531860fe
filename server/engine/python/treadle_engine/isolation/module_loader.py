"""Imports the user's own modules into an engine, whose workers share them."""

import functools
import os
import sys
import sysconfig
from importlib import machinery
from types import ModuleType

from treadle_host.bundles import SourceLoader, add_path_hook

from .module_compiler import compile_module
from .module_globals import run_module


class Loader(SourceLoader):
    def exec_module(self, module: ModuleType) -> None:
        run_module(module, compile_module(*self.read(), _is_own))


@functools.cache
def _is_own(package: str) -> bool:
    if package in sys.stdlib_module_names or not (spec := machinery.PathFinder.find_spec(package)):
        return False
    return spec.loader is None or isinstance(spec.loader, Loader)


def load_uninstalled() -> None:
    """From now on, any module that is not installed counts as the user's own."""
    standard = os.path.join(sysconfig.get_path("stdlib"), "")

    def is_uninstalled(path: str) -> bool:
        return os.path.isdir(path) and not path.startswith(standard) and "-packages/" not in path

    add_path_hook(is_uninstalled, Loader)
    sys.path_importer_cache.clear()
