"""The functions that client_test.cc calls, beside those of examples/tasks.py."""

import os
from pathlib import Path

import treadle


@treadle.task
def echo(value=None):
    return value


@treadle.task
def say(text):
    print(text)


@treadle.task
def invert(x):
    return 1 / x


@treadle.task
def crash():
    os._exit(1)


@treadle.task
def succeed_at(attempt):
    if treadle.current().attempt < attempt:
        raise ValueError("not yet")
    return attempt


@treadle.task
def draw():
    return treadle.current().random.random()


@treadle.task
def pid():
    return os.getpid()


@treadle.task
def hold(item):
    """Returns the item; but a string names a file, which it first waits for."""
    while isinstance(item, str) and not Path(item).exists():
        if treadle.current().context.wait(0.01):
            return None
    return item


@treadle.task
def as_key(item):
    yield item, 1


@treadle.task
def hold_key(key, values):
    hold(key)
    return len(values)
