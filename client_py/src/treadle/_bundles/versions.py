"""Finds the installed packages whose versions are not the daemon's."""

import sys
import threading
from collections.abc import Iterable
from typing import NamedTuple

from treadle._errors import warn
from treadle.v1.service_pb2 import Environment


class Difference(NamedTuple):
    name: str
    """The distribution's."""
    ours: str
    theirs: str
    modules: frozenset[str]
    where: str

    def __str__(self) -> str:
        return (
            f"{self.name} is {self.ours} here, but {self.theirs} in {self.where}; "
            "its objects may not load there, or may behave differently"
        )


class VersionCheck:
    """One client's. It warns once of each package in each runtime. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checked: set[tuple[str, str]] = set()
        self._differences: dict[str, list[Difference]] = {}
        self._warned: set[Difference] = set()

    def difference(self, package: str, environment: Environment) -> Difference | None:
        """For a top-level module."""
        if package in sys.stdlib_module_names or package in ("treadle", "cloudpickle", "tblib"):
            return None
        with self._lock:
            if environment.runtime not in self._differences:
                self._differences[environment.runtime] = differences(environment)
        known = self._differences[environment.runtime]
        return next((each for each in known if package in each.modules), None)

    def check(self, packages: Iterable[str], environment: Environment) -> None:
        """`packages` are top-level modules that a job expects to find there."""
        for package in packages:
            key = (environment.runtime, package)
            if key in self._checked or package not in sys.modules:
                continue
            self._checked.add(key)
            if (found := self.difference(package, environment)) and found not in self._warned:
                self._warned.add(found)
                warn(str(found))


def differences(environment: Environment) -> list[Difference]:
    if not environment.packages:
        return []
    from importlib import metadata

    where = f"the runtime {environment.runtime!r}" if environment.runtime else "the engine"
    found = []
    for name, theirs in environment.packages.items():
        ours = next(iter(metadata.distributions(name=name)), None)
        if ours is None or ours.version.replace("-", "_") == theirs:
            continue
        provided = {name, *(file.parts[0].partition(".")[0] for file in ours.files or ())}
        found.append(
            Difference(ours.metadata["Name"], ours.version, theirs, frozenset(provided), where)
        )
    return found
