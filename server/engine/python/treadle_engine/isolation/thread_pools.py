"""A pool's threads may outlast the job that started them, so each task brings its job's state."""

import functools
from collections.abc import Callable
from typing import Any

from treadle._worker_state import STATE, State


def patch(module: Any) -> None:
    submit = module.ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def submit_with_state(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A pool of interpreters has another, and pickles its tasks.
        if (
            type(pool).prepare_context.__func__
            is module.ThreadPoolExecutor.prepare_context.__func__
        ):
            function = functools.partial(_run, STATE.get(), function)
        return submit(pool, function, *args, **kwargs)

    module.ThreadPoolExecutor.submit = submit_with_state


def _run(state: State, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with STATE.set(state):
        return function(*args, **kwargs)
