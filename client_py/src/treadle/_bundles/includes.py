"""What `include=` names."""

import errno
import glob
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from treadle._typing import StrPath

from . import modules
from .stamps import Stamps


class Included(NamedTuple):
    path: Path
    name: PurePosixPath
    """Its path in the bundle."""
    is_package: bool


class Include:
    """A package or module by its name; or else files and folders, by a path or a glob."""

    def __init__(self, entry: StrPath) -> None:
        text = os.path.expanduser(entry)
        self._roots = [Path(os.path.abspath(each)) for each in ("", *sys.path)]
        pattern = glob.escape(text) if os.path.exists(text) else text
        self._pattern = os.path.join(glob.escape(os.getcwd()), pattern)
        paths = glob.glob(self._pattern, recursive=True)
        is_name = isinstance(entry, str) and all(map(str.isidentifier, text.split(".")))
        is_data = paths and not os.path.exists(os.path.join(text, "__init__.py"))
        self.package = list(_package(text)) if is_name and not is_data else []
        """Empty unless it names one."""
        if not (paths or self.package):
            raise FileNotFoundError(errno.ENOENT, "include= names no package, file or folder", text)

    def find(self, stamps: Stamps) -> list[Included]:
        """What it names now. `stamps` gets the folders in which more may appear."""
        if self.package:
            return self.package
        folders = self._pattern.rstrip(os.sep)
        if os.path.basename(folders) == "**":
            stamps.add(glob.glob(os.path.join(folders, ""), recursive=True))
        while True:
            folders = os.path.dirname(folders)
            stamps.add(glob.glob(os.path.join(folders, ""), recursive=True))
            if not any(sign in folders for sign in "*?["):
                break
        paths = map(os.path.abspath, sorted(glob.glob(self._pattern, recursive=True)))
        return [Included(path, _name_of(path, self._roots), False) for path in map(Path, paths)]


def _package(name: str) -> Iterator[Included]:
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names:
        raise ValueError(f"include= names {name}, which is part of every Python")
    try:
        spec = modules.find(top) and importlib.util.find_spec(name)
    except ModuleNotFoundError:
        return
    for path in modules.paths_of(spec) if spec else ():
        place = PurePosixPath(*name.split("."))
        yield Included(path, place if path.is_dir() else place.with_name(path.name), True)
        # Many a package reads its own version from there as it is imported.
        for metadata in path.parent.glob(f"{top}-*.dist-info/METADATA"):
            yield Included(metadata, PurePosixPath(*metadata.parts[-2:]), True)


def _name_of(path: Path, roots: list[Path]) -> PurePosixPath:
    """It keeps its place among the modules, so that they find it beside themselves."""
    folders = roots.copy()
    for parent in path.parents:
        if (parent / "__init__.py").exists() and not (parent.parent / "__init__.py").exists():
            folders.append(parent.parent)
    above = [folder for folder in folders if path.is_relative_to(folder)]
    root = max(above, key=lambda folder: len(folder.parts), default=path.parent)
    return PurePosixPath(*path.relative_to(root).parts)
