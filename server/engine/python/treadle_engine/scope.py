"""Which job the running code belongs to. Threads that a job starts inherit the answer."""

import contextvars
from typing import cast

from treadle._current import CURRENT, Current

from ._native import Scope


def context_for(scope: Scope) -> contextvars.Context:
    context = contextvars.Context()
    context.run(CURRENT.set, cast("Current", scope))
    return context


def current_scope() -> Scope | None:
    return cast("Scope | None", CURRENT.get())
