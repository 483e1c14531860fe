"""Which job the running code belongs to. Threads that a job starts inherit the answer."""

import contextvars
from typing import cast

from _treadle_engine import Scope
from treadle._current import CURRENT, Current
from treadle._worker_state import new_context


def context_for(scope: Scope, context: contextvars.Context | None = None) -> contextvars.Context:
    """Makes the scope current in that context, or in a new one."""
    context = new_context() if context is None else context
    context.run(CURRENT.set, cast("Current", scope))
    return context


def current_scope() -> Scope | None:
    return cast("Scope | None", CURRENT.get())
