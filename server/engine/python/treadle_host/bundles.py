"""Unpacks a bundle, and makes its modules importable under their authors' file names."""

import io
import json
import linecache
import os
import sys
import time
import tokenize
from importlib import machinery
from types import CodeType

from treadle import SerializationError

from . import imports
from .process import change_environment, enter_folder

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


def activate(folder: str) -> None:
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
    origins = {os.path.join(folder, k): v for k, v in manifest.get("origins", {}).items()}

    class Loader(machinery.SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            data, origin = self.get_data(self.path), origins.get(self.path, self.path)
            code = compile(data, origin, "exec", dont_inherit=True)
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            lines = io.TextIOWrapper(io.BytesIO(data), encoding).readlines()
            # Whatever has that name on this host may be another version, or another file.
            linecache.cache[origin] = (len(data), None, lines, origin)
            return code

    def find_in_bundle(path: str) -> machinery.FileFinder:
        if not os.path.join(path, "").startswith(os.path.join(folder, "")):
            raise ImportError("not in the bundle")
        extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
        return machinery.FileFinder(path, extensions, (Loader, machinery.SOURCE_SUFFIXES))

    sys.path_hooks.insert(0, find_in_bundle)
    sys.path.insert(1, folder)  # Behind only the modules that run the job.
    imports.note_callers(manifest.get("imported", ()), with_process="environment" in manifest)
    change_environment(manifest.get("environment", {}))
    time.tzset()
    if manifest.get("is_working_directory"):
        os.chdir(folder)
    elif manifest.get("folder") is not None:
        enter_folder(manifest["folder"])
