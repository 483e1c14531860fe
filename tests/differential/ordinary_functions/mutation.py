"""Values that change, or that are used twice."""

import heapq
import itertools
import time

import numpy as np

from .cases import add, identity, over


@over(*[[0]] * 5)
def change_the_item(item):
    item.append(1)
    return item


@over([3, 1, 2], np.array([3, 1, 2]), np.arange(40_000)[::-1].copy(), bytearray(b"cab"))
def overwrite_the_item(item):
    item[0] = item[-1]
    return item


@over([5, 1, 4], [2])
def empty_the_item(heap):
    heapq.heapify(heap)
    return [heapq.heappop(heap) for _ in range(len(heap))]


def one_object_changing(value):
    for n in range(5):
        value[0] = n
        yield value


add("reused_dict", identity, lambda: one_object_changing({}))
add("reused_array", identity, lambda: one_object_changing(np.zeros(3)))
add("reused_row", identity, lambda: ((row,) for row in one_object_changing([0])))


def let_others_run():
    time.sleep(0.001)


class Scratch:
    def __init__(self, size):
        self.buffer = np.empty(size)

    def fill(self, n):
        self.buffer[:] = n
        return self.buffer

    def total(self, n):
        self.buffer[:] = n
        let_others_run()
        return self.buffer.sum()


add("reused_result", Scratch(100).fill, lambda: range(20))


@over(([1],) * 2, ([1], [1]), (np.ones(2),) * 2)
def see_aliases(pair):
    return pair[0] is pair[1]


@over(1, 2)
def return_aliases(n):
    inner = [n]
    return [inner, inner, {"again": inner}]


@over(1, 2)
def return_a_cycle(n):
    node = {"n": n}
    node["self"] = node
    return node


@over([1, 2], [3])
def use_up_an_iterator(item):
    return list(itertools.pairwise(iter(item))), iter(item)
