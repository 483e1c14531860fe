"""Classes and other callables."""

import copy
import dataclasses
import functools
import operator
import pickle
import threading

import numpy as np

from .cases import add, identity, over
from .values import Cell, Colour, Order, Point


@over(Order("Ann", [1, 2]), Point(1, 2), Colour.GREEN, Cell(1, Colour.RED))
def match_classes(item):
    match item:
        case Order(customer, amounts):
            return dataclasses.asdict(dataclasses.replace(item, amounts=[customer, *amounts]))
        case Point(x, y):
            return item._replace(x=x + y)
        case Cell():
            return item in {Cell(1, Colour.RED)}
    return item is Colour.GREEN


@functools.singledispatch
def kind_of(item):
    return "other"


@kind_of.register
def _(item: Order):
    return "order"


add("single_dispatch", kind_of, lambda: [1, Order("Ann")])


@over(Order("Ann", [1]), Colour.RED, Point(1, 2))
def copy_deeply(item):
    return copy.deepcopy(item) == item


@over([1], {"a": 2})
def pickle_plain_values(item):
    return pickle.loads(pickle.dumps(item))


class Scaler:
    def __init__(self, factor):
        self.factor = factor
        self._lock = threading.Lock()

    def __getstate__(self):
        return self.factor

    def __setstate__(self, factor):
        self.__init__(factor)

    def __call__(self, n):
        with self._lock:
            return n * self.factor


class Shifted(Scaler):
    def shift(self, n):
        return super().__call__(n) + 1

    @classmethod
    def named(cls, n):
        return f"{cls.__name__} {n}"


add("callable_object", Scaler(3), lambda: range(3))
add("bound_method", Shifted(3).shift, lambda: range(5, 0, -2))
add("class_method", Shifted.named, lambda: [1])
add("class", Order, lambda: ["Ann", "Bob"])
add("partial", functools.partial(int, base=2), lambda: ["10", "11"])
add("built_in", str.split, lambda: ["a b", ""])
add("item_getter", operator.itemgetter(1, 0), lambda: [(1, 2), "ab"])
add("ufunc", np.sqrt, lambda: np.arange(4.0).reshape(2, 2))
add("no_items", identity, list)
