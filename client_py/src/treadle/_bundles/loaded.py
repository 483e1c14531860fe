"""The text of the user's modules as this process loaded it, which may no longer be that on disk.

Importing `treadle` starts this, so it imports little.
"""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NamedTuple

from treadle._worker.own_code import is_own


class Loaded(NamedTuple):
    spec: ModuleSpec
    text: bytes | None
    """None if the file had been edited before it could be read."""


class _ImportWatch:
    """Keeps the text of each of the user's modules as it is imported.

    It also counts each import and reload of the watched packages' modules, so that a submission can
    know that nothing has changed without looking at any of them.
    """

    def __init__(self) -> None:
        self.loads: Counter[str] = Counter()
        self.total = 0
        self.reloads = 0
        """Of any of the user's modules."""
        self._loaded: dict[str, Loaded] = {}
        self._finding: set[str] = set()

    def start(self) -> None:
        self.keep_first()
        for name, module in sys.modules.copy().items():
            if not name.startswith("treadle"):
                self._look_up(name, module)

    def watch(self, package: str) -> int:
        """Returns its count."""
        return self.loads.setdefault(package, 0)

    def keep_first(self) -> None:
        """A finder ahead of this one would hide what it finds."""
        if sys.meta_path[0] is not self:
            sys.meta_path = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._finding:  # Another finder asks all the others too.
            return None
        if (package := name.partition(".")[0]) in self.loads:
            self.loads[package] += 1
            self.total += 1
        self._finding.add(name)
        try:
            spec = self._ask_the_others(name, path, target)
        finally:
            self._finding.discard(name)
        if spec is not None and package != "treadle" and (text := _read(spec)) is not None:
            if target is not None:
                self.reloads += 1
                self.total += 1
            self._loaded[name] = Loaded(spec, text)
        return spec

    def text_of(self, name: str, path: str, *, may_be_patched: bool) -> Loaded | None:
        """None unless that module has been loaded from that file.

        With `may_be_patched`, something may have brought it up to date without an import.
        """
        module = sys.modules.get(name)
        loaded = self._look_up(name, module)
        if loaded is None or os.path.abspath(loaded.spec.origin or "") != path:
            return None
        if may_be_patched and (text := _read(loaded.spec)) not in (None, loaded.text):
            from .edits import agrees

            is_patched = text is not None and agrees(module, text)
            self._loaded[name] = loaded = Loaded(loaded.spec, text if is_patched else None)
        return loaded

    def _ask_the_others(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if not hasattr(finder, "find_spec"):
                break  # It is of the kind that Python 3.12 dropped, and must have its turn.
            if (spec := finder.find_spec(name, path, target)) is not None:
                return spec
        return None

    def _look_up(self, name: str, module: object) -> Loaded | None:
        """A module whose import was not seen is judged by what it has left behind."""
        spec = _spec_of(module)
        if spec is None or spec.name != name:
            return None
        if (known := self._loaded.get(name)) is not None and known.spec is spec:
            return known
        if (text := _read(spec)) is None:
            return None
        from .edits import was_edited

        self._loaded[name] = Loaded(spec, None if was_edited(module, spec, text) else text)
        return self._loaded[name]


IMPORTS = _ImportWatch()


def _spec_of(module: object) -> ModuleSpec | None:
    """Does not wake a module that loads itself on first use."""
    try:
        spec = object.__getattribute__(module, "__dict__").get("__spec__")
    except AttributeError:
        return None
    return spec if isinstance(spec, ModuleSpec) else None


def _read(spec: ModuleSpec) -> bytes | None:
    """None unless it is a source file of the user's own."""
    path = getattr(spec, "origin", None)
    if not (isinstance(path, str) and path.endswith(".py") and is_own(path)):
        return None
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None
