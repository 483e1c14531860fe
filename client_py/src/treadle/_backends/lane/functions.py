"""Pickles a lane's functions, so that each crosses once."""

import hashlib
import itertools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from treadle._backends.extension import Native
from treadle._backends.options import name_of
from treadle._bundles.client_state import ClientState, StateReader
from treadle._pickling import Needs

_KEPT_FUNCTIONS = 256
_KEPT_BYTES = 64 << 20

# Apart from those of an executor's batches, which count up.
_KEYS = itertools.count(-1, -1)


class Packed(NamedTuple):
    """It is also an entry of the extension's cache."""

    function: object
    guards: tuple[Any, ...]
    needs: Needs
    name: str
    state: ClientState


class Functions:
    """Thread-safe."""

    def __init__(
        self, native: Native, state: StateReader, dump: Callable[[object, Needs], bytes]
    ) -> None:
        self._native = native
        self._state = state
        self._dump = dump
        self._lock = threading.Lock()
        self._by_digest: dict[tuple[bytes, bool], object] = {}
        self._bytes = 0

    def pack(self, function: object, *, reusable: bool) -> Packed:
        """The same bytes as before give the same function, which the engine may still have."""
        needs, name = Needs(), name_of(function)
        data = self._dump(function, needs)
        digest = hashlib.sha256(data).digest(), reusable
        with self._lock:
            if digest not in self._by_digest:
                if len(self._by_digest) == _KEPT_FUNCTIONS or self._bytes > _KEPT_BYTES:
                    self._by_digest, self._bytes = {}, 0
                self._bytes += len(data)
                definition = next(_KEYS), data, reusable, name
                self._by_digest[digest] = self._native.wrap_function(definition)
            return Packed(self._by_digest[digest], (), needs, name, self._state.read())
