"""Packs the user's own modules, with those that they import, into a bundle."""

import contextlib
import hashlib
import heapq
import io
import json
import os
import sys
import threading
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from treadle._errors import LimitExceeded, SerializationError, TreadleError
from treadle._pickling.guards import Guard
from treadle._typing import StrPath
from treadle._worker.own_code import is_own
from treadle.v1.service_pb2 import Environment

from . import includes, modules
from .binaries import foreign_binaries, without_foreign_binaries
from .client_state import Process
from .files import File, Lister
from .loaded import IMPORTS
from .module_settings import ModuleSettings
from .stamps import Stamps

MANIFEST = ".treadle-bundle.json"
_KEPT_BUNDLES = 8


class Bundle(NamedTuple):
    id: str
    data: bytes
    installed: frozenset[str]
    """The installed packages that it seems to import, of those that this process has loaded."""


class Reach(NamedTuple):
    """What a job may import, itself or through the user's own modules."""

    installed: frozenset[str]
    """The top-level modules that this process has, and that do not travel."""
    of_treadle: frozenset[str]
    foreign_binary: str
    """A file of the user's own that the other Python cannot load."""


class _Package(NamedTuple):
    files: list[File]
    """Empty unless it is the user's own."""
    loads: int
    is_installed: bool


class Bundler:
    """One client's. It reads a package once, and again when this process loads any of its modules;
    and the included files again when any has changed.

    Its bundle only grows, so that its jobs come to share one engine. Thread-safe.
    """

    def __init__(
        self, include: StrPath | Iterable[StrPath], exclude: StrPath | Iterable[StrPath]
    ) -> None:
        self._lister = Lister([os.fspath(each) for each in _listed(exclude)])
        self._includes = list(map(includes.Include, _listed(include)))
        self._included_packages = {
            each.name.parts[0].partition(".")[0] for it in self._includes for each in it.package
        }
        self._lock = threading.Lock()
        self._imports_seen = -1
        self._packages: dict[str, _Package] = {}
        self._included: list[File] | None = None
        self._stamps = Stamps()
        self._settings = ModuleSettings()
        self._version = object()
        self._cell_seen: int | None = None
        self._shipped: dict[str, frozenset[str]] = {}  # By runtime.
        self._bundles: dict[object, Bundle] = {}

    @property
    def version(self) -> object:
        """The same object for as long as no included file, and no module's setting, has changed."""
        if self._includes or not self._settings.hold():
            with self._lock:
                self._forget_edited()
        return self._version

    def guards(self) -> list[Guard]:
        """Attributes, each with the very value that it has for as long as bundles stay the same."""
        version = self.version  # It brings the settings' guards up to date.
        included = [(self, "version", version)] if self._includes else []
        return [(IMPORTS, "total", IMPORTS.total), *included, *self._settings.guards]

    def has_found(self, modules: Iterable[str]) -> bool:
        """After `bundle_for`: whether each exists. One that does not may yet be written."""
        return all(name.partition(".")[0] in self._packages for name in modules)

    def ships(self, package: str) -> bool:
        known = self._packages.get(package)
        return package in self._included_packages or bool(known and known.files)

    def reach(self, needed: Iterable[str], environment: Environment, limit: int) -> Reach:
        with self._lock:
            self._forget_reloaded()
            self._forget_edited()
            names = {name.partition(".")[0] for name in needed}
            with self._forgetting_after_errors():
                files = self._gather(frozenset(filter(self._files_of, names)), limit)

            def is_installed(name: str) -> bool:
                self._files_of(name)
                known = self._packages.get(name)
                return bool(known and known.is_installed) and name not in self._included_packages

            # Compiling a file is slow, so only a word that could make a difference leads to that.
            usual = sys.stdlib_module_names.intersection(environment.modules)
            for file in files:
                words = file.mentions - usual - names
                names.update(it for it in words if is_installed(it) and it in file.imports)
            ours = (file.modules for file in files if "treadle" in file.mentions)
            foreign = foreign_binaries(files, environment)
            return Reach(
                frozenset(filter(is_installed, names)),
                frozenset().union(*ours),
                str(foreign[0].name) if foreign else "",
            )

    def bundle_for(
        self,
        packages: Iterable[str],
        environment: Environment,
        process: Process,
        limit: int,
        *,
        exact: bool,
    ) -> Bundle | None:
        """For a job that needs these top-level modules. If `exact`, earlier jobs play no part."""
        with self._lock:
            self._forget_reloaded()
            self._forget_edited()
            # A pool's processes import the user's modules from where they are.
            own = frozenset(() if process.pool else filter(self._files_of, packages))
            if not own and not self._includes and not process.differs():
                return None
            process = process._replace(inode=None) if exact else process
            roots = own if exact else self._shipped.get(environment.runtime, own)
            roots = roots if own <= roots else roots | own
            key = (roots, environment.runtime, process)
            if key not in self._bundles:
                if len(self._bundles) == _KEPT_BUNDLES:
                    self._bundles.clear()
                with self._forgetting_after_errors():
                    files = self._gather(roots, limit)
                    self._bundles[key] = self._pack(files, environment, process)
            if not exact:
                self._shipped[environment.runtime] = roots
            return self._bundles[key]

    @contextlib.contextmanager
    def _forgetting_after_errors(self) -> Iterator[None]:
        """The user may mend the files."""
        try:
            yield
        except (TreadleError, OSError):
            self._packages, self._included = {}, None
            raise

    def _forget_reloaded(self) -> None:
        IMPORTS.keep_first()
        if self._cell_seen != (cell := modules.autoreloaded_cell()):
            self._cell_seen, self._packages, self._bundles, self._included = cell, {}, {}, None
        if self._imports_seen == IMPORTS.total:
            return
        self._imports_seen = IMPORTS.total
        for name, package in list(self._packages.items()):
            if package.loads != IMPORTS.loads[name]:
                del self._packages[name]
                if package.files or name in self._included_packages or self._files_of(name):
                    self._bundles.clear()
                if package.files or name in self._included_packages:
                    self._included = None

    def _forget_edited(self) -> None:
        if not self._settings.hold():
            self._settings.read_again()
            self._bundles, self._version = {}, object()
        if self._stamps.hold():
            return
        before, self._included = self._included, None
        after = self._list_included()
        if before is None or not _are_alike(before, after):
            self._packages, self._bundles, self._version = {}, {}, object()

    def _list_included(self) -> list[File]:
        if self._included is None:
            for name in self._included_packages:
                self._files_of(name)  # From now on it is watched.
            self._stamps = stamps = Stamps()
            self._included = [
                file
                for include in self._includes
                for each in include.find(stamps)
                for file in self._lister.list(
                    each.path,
                    each.name,
                    code_only=False,
                    stamps=None if each.is_package and not is_own(each.path) else stamps,
                )
            ]
        return self._included

    def _files_of(self, name: str) -> list[File]:
        if name not in self._packages:
            loads = IMPORTS.watch(name)
            spec = modules.find(name)
            if spec is None:
                return []  # It may yet be written.
            files: list[File] = []
            own_paths = list(filter(is_own, modules.paths_of(spec)))
            for path in own_paths:
                ending = "" if path.is_dir() else "." + path.name.partition(".")[2]
                place = PurePosixPath(name + (".py" if path.suffix == ".py" else ending))
                if not path.exists() and not self._lister.excludes(path, place):
                    raise SerializationError(f"cannot ship the module {name}: there is no {path}")
                files += self._lister.list(path, place, code_only=True)
                for each in modules.metadata_of(path) if files else ():
                    files += self._lister.list(
                        each, PurePosixPath(*each.parts[-2:]), code_only=False
                    )
            self._packages[name] = _Package(files, loads, is_installed=not own_paths)
        return self._packages[name].files

    def _gather(self, roots: frozenset[str], limit: int) -> list[File]:
        """The included files, the roots', and those of all that these import."""
        files: dict[PurePosixPath, File] = {}
        seen = set(roots)
        fresh = [
            *(file for root in sorted(roots) for file in self._files_of(root)),
            *self._list_included(),
        ]
        while fresh:
            for file in fresh:
                if files.setdefault(file.name, file).path != file.path:
                    raise SerializationError(
                        f"cannot ship both {files[file.name].path} and {file.path} as {file.name}"
                    )
            _check_size(list(files.values()), limit)
            imported = sorted(
                {
                    name
                    for file in fresh
                    for name in file.mentions - seen
                    if self._files_of(name) and name in file.imports
                }
            )
            seen.update(imported)
            fresh = [file for name in imported for file in self._files_of(name)]
        return sorted(files.values(), key=lambda file: file.name)

    def _pack(self, files: list[File], environment: Environment, process: Process) -> Bundle:
        files = without_foreign_binaries(files, environment)
        sources = [each for each in files if each.name.suffix == ".py"]
        manifest: dict[str, object] = {
            "origins": {str(each.name): str(each.path) for each in sources},
            "executables": [str(each.name) for each in files if each.is_executable],
            "is_working_directory": any(not each.package for each in self._includes),
            "imported": [each.module for each in sources if each.module in sys.modules],
        }
        if self._settings.watch(sources):
            IMPORTS.total += 1  # So that whoever has taken the earlier guards takes them again.
        if settings := self._settings.changed_in(each.module for each in sources):
            manifest["settings"] = settings
        if process.initializer:
            manifest["initializer"] = process.initializer
        if process.path:
            manifest["path"] = process.path
        if process.pool:
            manifest["pool"] = process.pool._asdict()
        if process.is_callers:
            manifest |= {"folder": process.folder, "inode": process.inode}
            manifest["environment"] = dict(process.environment)
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            # A ZipInfo has a fixed date, so the same files make the same bytes.
            archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest))
            for file in files:
                try:
                    archive.writestr(zipfile.ZipInfo(str(file.name)), file.data)
                except UnicodeEncodeError:
                    raise SerializationError(
                        f"cannot ship {file.path!r}: its name is not UTF-8"
                    ) from None
        data = buffer.getvalue()
        mentions = frozenset().union(*(file.mentions for file in files))
        loaded = mentions.intersection(sys.modules.copy()) - sys.stdlib_module_names
        installed = frozenset(name for name in loaded if not self.ships(name))
        return Bundle(hashlib.sha256(data).hexdigest(), data, installed)


def _listed(entries: StrPath | Iterable[StrPath]) -> list[StrPath]:
    return [entries] if isinstance(entries, str | os.PathLike) else list(entries)


def _are_alike(old: list[File], new: list[File]) -> bool:
    """It reads only those that may have changed."""
    return [it.name for it in old] == [it.name for it in new] and all(map(File.is_like, old, new))


def _check_size(files: Sequence[File], limit: int) -> None:
    # At least what the archive and its manifest add.
    size = sum(file.size + 100 + 4 * len(str(file.path)) for file in files)
    if size > limit:
        largest = heapq.nlargest(5, files, key=lambda file: file.size)
        raise LimitExceeded(
            f"the job's modules and files take {size:,} bytes, past the limit of {limit:,} (the "
            "daemon's --max-bundle-size); exclude= leaves files out. The largest are "
            + ", ".join(f"{file.path} ({file.size:,})" for file in largest)
        )
