"""What `include=` names."""

import errno
import glob
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .._sources import StrPath
from . import modules


class Included(NamedTuple):
    path: Path
    name: PurePosixPath
    """Its path in the bundle."""
    is_package: bool


def resolve(entry: StrPath) -> list[Included]:
    """A package or module by its name; or else files and folders, by a path or a glob."""
    text = os.path.expanduser(entry)
    paths = [text] if os.path.exists(text) else sorted(glob.glob(text, recursive=True))
    is_name = isinstance(entry, str) and all(map(str.isidentifier, text.split(".")))
    is_data = paths and not os.path.exists(os.path.join(text, "__init__.py"))
    if is_name and not is_data and (found := list(_package(text))):
        return found
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "include= names no package, file or folder", text)
    return [
        Included(path, _name_of(path), False) for path in map(Path, map(os.path.abspath, paths))
    ]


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


def _name_of(path: Path) -> PurePosixPath:
    """It keeps its place among the modules, so that they find it beside themselves."""
    folders = [Path(os.path.abspath(each)) for each in ("", *sys.path)]
    for parent in path.parents:
        if (parent / "__init__.py").exists() and not (parent.parent / "__init__.py").exists():
            folders.append(parent.parent)
    above = [folder for folder in folders if path.is_relative_to(folder)]
    root = max(above, key=lambda folder: len(folder.parts), default=path.parent)
    return PurePosixPath(*path.relative_to(root).parts)
