"""What a job's code has to itself on one worker, as it would in a process of its own.

That is a contextvars.Context, and in it a dict for what Python keeps elsewhere, such as the global
random generators and the environment. Whoever runs the jobs fills the dict, and sets the hooks.
"""

from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any

State = dict[object, Any]

OUTSIDE_JOBS: State = {}
STATE: ContextVar[State] = ContextVar("treadle.state", default=OUTSIDE_JOBS)
INITIALIZING: ContextVar[bool] = ContextVar("treadle.initializing", default=False)

on_new: Callable[[], None] | None = None
"""Is called in each new context."""
on_enter: Callable[[State], None] | None = None
"""Is called by `enter`."""


def new_context() -> Context:
    context = Context()
    context.run(STATE.set, {})
    if on_new is not None:
        context.run(on_new)
    return context


def enter() -> None:
    """Code is about to run in the current context."""
    if on_enter is not None:
        on_enter(STATE.get())


def initialize(initializer: Callable[..., object], *arguments: object) -> None:
    token = INITIALIZING.set(True)
    try:
        initializer(*arguments)
    finally:
        INITIALIZING.reset(token)
