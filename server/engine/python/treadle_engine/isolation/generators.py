"""The global generators of `random` and NumPy. Each worker's is made when it is first used."""

import functools
import os
from collections.abc import Callable
from typing import Any

from _treadle_engine import per_context
from treadle._worker_state import STATE


def patch_random(module: Any) -> None:
    _replace(module, "_inst", module.Random)
    os.register_at_fork(after_in_child=module.seed)


def patch_numpy(module: Any) -> None:
    own, original = _replace(module, "_rand", module.RandomState), module.set_bit_generator

    @functools.wraps(original)
    def set_bit_generator(bitgen: Any) -> None:
        own.__init__(bitgen)  # The original takes no proxy for a RandomState.

    module.set_bit_generator = set_bit_generator


def _replace(module: Any, name: str, make: Callable[[], object]) -> Any:
    """The module's functions are the methods of its generator `name`."""
    shared, own = getattr(module, name), per_context(make, STATE)
    for method, function in list(vars(module).items()):
        if getattr(function, "__self__", None) is shared:
            setattr(module, method, per_context(functools.partial(getattr, own, method), STATE))
    setattr(module, name, own)
    return own
