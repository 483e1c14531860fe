"""Mutable values of several kinds, to change after they have been handed over."""

import collections
import dataclasses

import numpy as np


@dataclasses.dataclass
class Box:
    content: object


Pair = collections.namedtuple("Pair", "name content")

# Each makes a value around a list, or a container in its place.
HOLDERS = {
    "list": (lambda: [0], lambda it: it),
    "dict": (lambda: {0: 0}, lambda it: it),
    "array": (lambda: np.zeros(1), lambda it: it),
    "nested": (lambda: {"a": [[0]]}, lambda it: it["a"][0]),
    "tuple": (lambda: (1, ([0],)), lambda it: it[1][0]),
    "named tuple": (lambda: Pair("a", [0]), lambda it: it.content),
    "instance": (lambda: Box([0]), lambda it: it.content),
}
