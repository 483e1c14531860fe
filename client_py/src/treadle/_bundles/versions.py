"""Warns of an installed package whose version is not the daemon's."""

import sys
import threading
from collections.abc import Iterable

from treadle._errors import warn
from treadle.v1.service_pb2 import Environment


class VersionCheck:
    """One client's. It warns once of each package in each runtime. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checked: set[tuple[str, str]] = set()
        self._unwarned: dict[str, list[tuple[set[str], str]]] = {}

    def check(self, packages: Iterable[str], environment: Environment) -> None:
        """`packages` are top-level modules that a job expects to find there."""
        for package in packages:
            key = (environment.runtime, package)
            if key in self._checked or package not in sys.modules:
                continue
            self._checked.add(key)
            if package in sys.stdlib_module_names or package in ("treadle", "cloudpickle", "tblib"):
                continue
            with self._lock:
                if environment.runtime not in self._unwarned:
                    self._unwarned[environment.runtime] = differences(environment)
                unwarned = self._unwarned[environment.runtime]
                due = [message for provided, message in unwarned if package in provided]
                unwarned[:] = [each for each in unwarned if package not in each[0]]
            for message in due:
                warn(message)


def differences(environment: Environment) -> list[tuple[set[str], str]]:
    """For each distribution whose versions differ, its top-level modules and the warning."""
    from importlib import metadata

    where = f"the runtime {environment.runtime!r}" if environment.runtime else "the engine"
    found = []
    for name, theirs in environment.packages.items():
        ours = next(iter(metadata.distributions(name=name)), None)
        if ours is None or ours.version.replace("-", "_") == theirs:
            continue
        provided = {name, *(file.parts[0].partition(".")[0] for file in ours.files or ())}
        message = (
            f"{ours.metadata['Name']} is {ours.version} here, but {theirs} in {where}; "
            "its objects may not load there, or may behave differently"
        )
        found.append((provided, message))
    return found
