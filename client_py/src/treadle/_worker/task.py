"""Marks the functions that a daemon may offer by name."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])

MARK = "__treadle_task__"


@overload
def task(function: Function, /) -> Function: ...
@overload
def task(*, name: str) -> Callable[[Function], Function]: ...
def task(function: Any = None, /, *, name: str | None = None) -> Any:
    """Offers a function to the clients of `treadled --register MODULE`, by its own name or `name`.

    The function is otherwise unchanged.
    """

    def mark(function: Function) -> Function:
        if not callable(function):
            raise TypeError("@treadle.task takes a function; for another name, pass name=")
        setattr(function, MARK, name or function.__name__)
        return function

    return mark if function is None else mark(function)
