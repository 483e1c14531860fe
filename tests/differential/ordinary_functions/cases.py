"""The table of cases, and ways to add to it."""

import copy

CASES = {}
"""By name: a function, and another that makes its items afresh."""


def add(name, function, make_items):
    CASES[name] = function, make_items


def over(*items):
    def register(function):
        add(function.__name__, function, lambda: copy.deepcopy(items))
        return function

    return register


def identity(item):
    return item
