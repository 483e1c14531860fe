"""A mapper's pairs: the loop over them, unusual ones, and the errors about those."""

import pickle
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Iterator, Mapping, Set
from types import FunctionType
from typing import Any

from treadle._pickling import PYTHON_VERSION, Pickled, dump
from treadle_host.failures import add_note, brief

NAN_KEY = object()
"""Stands for every NaN in the lookups of general keys."""

_CO_GENERATOR = 0x20  # As in inspect, which is slow to import.
_CONTRACT = "a mapper must return or yield (key, value) pairs"


def drive(
    mapper: Callable[[object], Any],
    items: Iterator[object],
    unpack: Callable[[object], Iterable[object]],
    emit: Callable[[object], None],
) -> None:
    """See mapreduce/mapper_loop.h."""
    yields = type(mapper) is FunctionType and mapper.__code__.co_flags & _CO_GENERATOR != 0
    for item in items:
        for pair in mapper(item) if yields else unpack(mapper(item)):
            emit(pair)
        item = pair = None  # So that a row can be filled again.


def dump_plain(values: list[object]) -> bytes:
    """These hold nothing that would need our own pickler, which calls Python for each date."""
    return pickle.dumps(values, protocol=5)


def iterate_pairs(returned: object) -> Iterator[object]:
    if isinstance(returned, Coroutine | AsyncIterable):
        raise TypeError(f"{_CONTRACT}, and cannot be async; pass it the job of an async map")
    if isinstance(returned, Mapping):
        raise TypeError(f"{_CONTRACT}, but it returned a mapping; return its .items()")
    if isinstance(returned, str | bytes) or not isinstance(returned, Iterable):
        raise TypeError(f"{_CONTRACT}, but it returned {brief(returned)}")
    return iter(returned)


def as_pair(emitted: object) -> tuple[object, ...]:
    # A string, dict or set of two would unpack, but is never what was meant.
    if isinstance(emitted, Iterable) and not isinstance(emitted, str | bytes | Mapping | Set):
        pair = tuple(emitted)
        if len(pair) == 2:
            return pair
    raise TypeError(f"{_CONTRACT}, but one of them is {brief(emitted)}")


def unusable_key(key: object, index: int, item: object, cause: BaseException) -> BaseException:
    if not isinstance(cause, TypeError):
        return cause
    return TypeError(
        f"the mapper's key {brief(key)}, of type {type(key).__name__}, cannot be hashed "
        f"({cause}); it came from item {index}: {brief(item)}"
    )


def reload_key(key: object) -> object:
    what = f"a key, {brief(key)}"
    return Pickled(dump(key, what), (), what, PYTHON_VERSION).load()


def unequal_key(key: object) -> TypeError:
    return TypeError(
        f"the mapper's key {brief(key)}, of type {type(key).__name__}, is not equal to a copy of "
        "itself, and each worker has its own copy; use a name, a number or an enum's member, or "
        "give the class __eq__ and __hash__"
    )


def note_key(error: BaseException, key: object) -> None:
    add_note(error, f"while combining or reducing the key {brief(key)}")
