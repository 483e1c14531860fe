"""Unpacks a bundle, and makes its modules importable under their authors' file names."""

import contextlib
import importlib
import io
import json
import linecache
import os
import sys
import time
import tokenize
from collections.abc import Callable
from importlib import machinery
from types import CodeType
from typing import Any, ClassVar

from treadle import SerializationError
from treadle._pickling import loading
from treadle._pickling.prepared import change_environment

from . import imports, launch
from .folders import enter_folder

MANIFEST = ".treadle-bundle.json"


def unpack(path: str, folder: str) -> None:
    """Writes nothing outside `folder`, and no more than the bundle's own size."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            for entry in entries:
                if entry.filename.startswith("/") or ".." in entry.filename.split("/"):
                    raise ValueError(f"its entry {entry.filename!r} leads out of its folder")
            if sum(entry.file_size for entry in entries) > os.path.getsize(path):
                raise ValueError("it is compressed")
            os.makedirs(folder, exist_ok=True)
            archive.extractall(folder)
    except (zipfile.BadZipFile, ValueError, OSError) as error:
        raise SerializationError(f"cannot load the bundle: {error}") from None


class SourceLoader(machinery.SourceFileLoader):
    """It always compiles the source."""

    origins: ClassVar[dict[str, str]] = {}
    """The paths that the modules' authors know them by."""

    def read(self) -> tuple[bytes, str]:
        """The source, and its path for tracebacks."""
        data, origin = self.get_data(self.path), self.origins.get(self.path, self.path)
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        lines = io.TextIOWrapper(io.BytesIO(data), encoding).readlines()
        # Whatever has that name on this host may be another version, or another file.
        linecache.cache[origin] = (len(data), None, lines, origin)
        return data, origin

    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = compile(*self.read(), "exec", dont_inherit=True)
        return code


def add_path_hook(covers: Callable[[str], bool], loader: type[SourceLoader]) -> None:
    def find(path: str) -> machinery.FileFinder:
        if not covers(os.path.join(path, "")):
            raise ImportError("not one of the user's folders")
        extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
        return machinery.FileFinder(path, extensions, (loader, machinery.SOURCE_SUFFIXES))

    sys.path_hooks.insert(0, find)


def activate(folder: str, loader: type[SourceLoader] = SourceLoader) -> None:
    manifest = {}
    if os.path.exists(path := os.path.join(folder, MANIFEST)):
        with open(path, "rb") as file:
            manifest = json.load(file)
    for entry in os.listdir(folder):
        name = entry.removesuffix(".py")
        is_module = name != entry or os.path.exists(os.path.join(folder, entry, "__init__.py"))
        if is_module and name in sys.modules and name in sys.stdlib_module_names:
            raise SerializationError(
                f"the module {name} has the name of one in the standard library of the "
                "Python that runs the job; rename it"
            )
    for name in manifest.get("executables", ()):
        if os.path.realpath(path := os.path.join(folder, name)).startswith(
            os.path.realpath(folder) + os.sep
        ):
            os.chmod(path, 0o755)
    for name, origin in manifest.get("origins", {}).items():
        loader.origins[os.path.join(folder, name)] = origin
    add_path_hook(lambda path: path.startswith(os.path.join(folder, "")), loader)
    # Behind only the modules that run the job.
    ours = [it for it in sys.path if it in launch.FOLDERS]
    sys.path[:] = dict.fromkeys([*ours, folder, *manifest.get("path", ()), *sys.path])
    imports.note_callers(manifest.get("imported", ()), with_process="environment" in manifest)
    change_environment(manifest.get("environment", {}))
    time.tzset()
    if manifest.get("is_working_directory"):
        os.chdir(folder)
    elif manifest.get("folder") is not None:
        enter_folder(manifest["folder"])
    if "settings" in manifest:
        _apply_settings(manifest["settings"], manifest["imported"])
    if "pool" in manifest:
        from . import pools

        pools.take_over(manifest["pool"])


def _apply_settings(settings: dict[str, dict[str, str]], imported: list[str]) -> None:
    """As a rule the client has first imported its modules, and some have kept a default value."""
    for name in imported:
        with contextlib.suppress(Exception):  # A job that needs the module meets the same error.
            importlib.import_module(name)
    for module in settings.keys() & sys.modules.keys():
        names = vars(sys.modules[module])
        for name, pickled in settings[module].items():
            old = names.get(name)
            new: Any = loading.loads(bytes.fromhex(pickled))
            # Other modules may have imported the container itself.
            if isinstance(old, list) and isinstance(new, list):
                old[:] = new
            elif isinstance(old, dict | set) and isinstance(new, type(old)):
                old.clear()
                old.update(new)
            else:
                names[name] = new
