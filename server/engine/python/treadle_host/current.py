"""The parts of `treadle.current()` that are made only when they are used."""

import threading
import types
from collections.abc import Callable
from typing import Any, Protocol

_WORKER = threading.local()


class Scope(Protocol):
    @property
    def attempt(self) -> int: ...
    @property
    def index(self) -> int | None: ...
    @property
    def _calls(self) -> int: ...
    @property
    def _seed(self) -> str: ...


def _for_each_item(make: Callable[[str | None], object]) -> property:
    """Makes it afresh for each try of an item, and for each call of a reducer."""

    def get(scope: Scope) -> object:
        index = scope.index
        occasion = (index, scope.attempt, scope._calls if index is None else 0)
        made = vars(scope).get(make.__name__)
        if made is None or made[0] != occasion:
            seed = scope._seed if index is None else f"{scope._seed}/{index}"
            made = vars(scope)[make.__name__] = occasion, make(seed if scope._seed else None)
        return made[1]

    return property(get)


def _make_random(seed: str | None) -> object:
    import random

    return random.Random(seed)


def _make_rng(seed: str | None) -> object:
    import hashlib

    import numpy

    number = None if seed is None else int.from_bytes(hashlib.sha256(seed.encode()).digest(), "big")
    return numpy.random.default_rng(number)


def _local(_: Scope) -> Any:
    return vars(_WORKER).setdefault("local", types.SimpleNamespace())


def add_properties(scope_class: type, client: Callable[[Any], object]) -> None:
    for name, value in {
        "random": _for_each_item(_make_random),
        "rng": _for_each_item(_make_rng),
        "local": property(_local),
        "client": property(client),
    }.items():
        setattr(scope_class, name, value)
