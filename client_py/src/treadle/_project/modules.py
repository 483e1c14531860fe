"""Where modules are, whose they are, and when they have been loaded anew."""

import contextlib
import functools
import json
import os
import site
import sys
import urllib.parse
from collections import Counter
from importlib.machinery import ModuleSpec
from pathlib import Path

# Every engine has these, in the versions that it needs.
_PROVIDED = ("__main__", "__mp_main__", "treadle", "cloudpickle", "tblib")


class _ImportWatch:
    """Counts each import and reload of the watched packages' modules, so that a submission can know
    that nothing has changed without looking at any of them."""

    def __init__(self) -> None:
        self.loads: Counter[str] = Counter()
        self.total = 0

    def watch(self, package: str) -> int:
        """Returns its count."""
        return self.loads.setdefault(package, 0)

    def keep_first(self) -> None:
        """A finder ahead of this one would hide what it finds."""
        if sys.meta_path[0] is not self:
            sys.meta_path = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if (package := name.partition(".")[0]) in self.loads:
            self.loads[package] += 1
            self.total += 1


IMPORTS = _ImportWatch()


def autoreloaded_cell() -> int | None:
    """The number of the running cell, if IPython may have patched modules in place before it."""
    if "IPython.extensions.autoreload" not in sys.modules:
        return None
    return getattr(sys.modules["IPython"].get_ipython(), "execution_count", None)


def find(name: str) -> ModuleSpec | None:
    """The top-level module that is loaded under this name, or else would be. Imports nothing."""
    if name in _PROVIDED or not name or "/" in name:
        return None
    if name in sys.modules:
        spec: ModuleSpec | None = getattr(sys.modules[name], "__spec__", None)
        return spec
    finders = (each for each in sys.meta_path if each is not IMPORTS and hasattr(each, "find_spec"))
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


def paths_of(spec: ModuleSpec) -> list[Path]:
    """A package's folders, or a module's file. None for one that is built in."""
    if spec.submodule_search_locations is not None:
        # An editable install may list a placeholder among them.
        found = [each for each in spec.submodule_search_locations if os.sep in each]
    else:
        found = [spec.origin] if spec.has_location and spec.origin else []
    return [Path(os.path.abspath(each)) for each in found]


def metadata_of(path: Path) -> list[Path]:
    """That of the editable installs which hold `path`: many a package reads its version there."""
    return [file for project, file in _editable_installs() if path.is_relative_to(project)]


@functools.cache
def _editable_installs() -> list[tuple[Path, Path]]:
    installs = []
    for folder in dict.fromkeys(sys.path):
        for record in Path(folder).glob("*.dist-info/direct_url.json"):
            with contextlib.suppress(OSError, ValueError, LookupError):
                origin = json.loads(record.read_bytes())
                if origin["dir_info"]["editable"]:
                    project = urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path)
                    installs.append((Path(project), record.with_name("METADATA")))
    return installs


def is_own(path: Path) -> bool:
    """Whether it is in neither the standard library nor an installed package."""
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return False
    return not any(path.is_relative_to(folder) for folder in _installed_folders())


@functools.cache
def _installed_folders() -> list[str]:
    library = os.path.dirname(os.__file__)
    # On Windows the list holds the prefix itself, and the project may well be under that.
    packages = [each for each in site.getsitepackages() if each not in site.PREFIXES]
    extensions = [each for each in sys.path if os.path.basename(each) in ("lib-dynload", "DLLs")]
    return [library, *packages, *extensions]
