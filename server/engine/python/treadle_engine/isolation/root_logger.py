"""A worker that configures the root logger, as `logging.basicConfig` does, does so for itself."""

import functools
from collections.abc import Callable
from typing import Any

from treadle._worker_state import OUTSIDE_JOBS, STATE

from .ownership import owns_process


class _Own:
    """An attribute of the one object of its class, for which a worker may have its own value."""

    def __init__(self, name: str, on_own: Callable[[], object]) -> None:
        self._name = name
        self._on_own = on_own

    def __get__(self, owner: object, kind: object = None) -> Any:
        return self if owner is None else STATE.get().get(self, vars(owner)[self._name])

    def __set__(self, owner: object, value: object) -> None:
        self.change(owner, lambda _: value)

    def change(self, owner: object, make: Callable[[Any], object]) -> None:
        state, members = STATE.get(), vars(owner)
        is_for_all = state is OUTSIDE_JOBS or owns_process()
        if self in state or not is_for_all:
            self._on_own()
            state[self] = make(self.__get__(owner))
        if is_for_all:
            members[self._name] = make(members[self._name])


def patch(logging: Any) -> None:
    @functools.cache
    def bypass_caches() -> None:
        """All workers share what a logger remembers of the levels."""

        def is_enabled_for(logger: Any, wanted: int) -> bool:
            if level not in (state := STATE.get()) and disable not in state:
                return bool(cached(logger, wanted))
            is_off = logger.disabled or logger.manager.disable >= wanted
            return not is_off and wanted >= logger.getEffectiveLevel()

        logging.Logger.isEnabledFor = is_enabled_for

    cached = logging.Logger.isEnabledFor
    level, disable = _Own("level", bypass_caches), _Own("_disable", bypass_caches)
    handlers = _Own("handlers", lambda: None)

    class RootLogger(logging.RootLogger):  # type: ignore[misc]
        def addHandler(self, handler: object) -> None:
            with logging._lock:
                handlers.change(self, lambda old: old if handler in old else [*old, handler])

        def removeHandler(self, handler: object) -> None:
            with logging._lock:
                handlers.change(self, lambda old: [it for it in old if it is not handler])

    RootLogger.level, RootLogger.handlers = level, handlers
    logging.root.__class__ = RootLogger
    logging.root.manager.__class__ = type("Manager", (logging.Manager,), {"_disable": disable})
