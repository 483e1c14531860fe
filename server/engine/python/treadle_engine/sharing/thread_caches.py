"""Gives each thread its own copy of the standard library's busiest caches.

Workers would contend for a shared one's lock, and for the reference counts of its entries. Those
come and go with the jobs, so they cannot be made immortal.
"""

import functools
import threading
from types import FunctionType
from typing import Any

from _treadle_engine import per_thread


def patch_re(module: Any) -> None:
    """A pattern that is unpickled comes from these too, so each worker gets its own."""
    module._cache, module._cache2 = per_thread(dict), per_thread(dict)
    _split_lru_cache(module, "_compile_template")


def patch_urllib_parse(module: Any) -> None:
    _split_lru_cache(module, "urlsplit")
    _split_lru_cache(module, "_byte_quoter_factory")


def patch_strptime(module: Any) -> None:
    """Its parser rebinds a global under its lock, so each thread needs globals of its own."""
    parse = module._strptime

    def copy() -> FunctionType:
        names = {**vars(module), "_cache_lock": threading.Lock(), "_regex_cache": {}}
        return FunctionType(parse.__code__, names, argdefs=parse.__defaults__)

    module._strptime = per_thread(copy)


def _split_lru_cache(module: Any, name: str) -> None:
    cached = getattr(module, name)
    decorate = functools.lru_cache(**cached.cache_parameters())
    setattr(module, name, per_thread(lambda: decorate(cached.__wrapped__)))
