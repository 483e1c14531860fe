"""Where modules are."""

import contextlib
import functools
import json
import os
import sys
import urllib.parse
from importlib.machinery import ModuleSpec
from pathlib import Path

from .loaded import IMPORTS

# Every engine has these, in the versions that it needs.
_PROVIDED = ("__main__", "__mp_main__", "treadle", "cloudpickle", "tblib")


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
