"""The module `select`, and so `selectors`, and an event loop that runs in a routine."""

import select
from collections.abc import Callable, Iterable
from typing import Any

from treadle.routines._native import await_descriptors, masks_of, require_large_frame

from .waiting import Original, deadline_in, left_until, replaces

# How often select() looks for exceptional conditions, which are not worth a watch of their own.
_LOOK_SECONDS = 0.05


def _until_found(
    look: Callable[[], Any], readers: Iterable[int], writers: Iterable[int], timeout: float | None
) -> Any:
    deadline = deadline_in(timeout)
    while not (found := look()) and (left := left_until(deadline)) != 0:
        await_descriptors(readers, writers, left)
    return found


def _numbers(files: list[Any]) -> list[int]:
    return [file if isinstance(file, int) else file.fileno() for file in files]


@replaces(select.select)
def _select(
    original: Original, readers: Any, writers: Any, others: Any, timeout: Any = None, /
) -> Any:
    require_large_frame()
    if timeout is not None and not timeout > 0:
        return original(readers, writers, others, timeout)
    readers, writers, others = list(readers), list(writers), list(others)
    deadline = deadline_in(timeout)
    while not any(found := original(readers, writers, others, 0)):
        if (left := left_until(deadline)) == 0:
            break
        if others:
            left = min(left or _LOOK_SECONDS, _LOOK_SECONDS)
        await_descriptors(_numbers(readers), _numbers(writers), left)
    return found


@replaces(type(select.poll()).poll)
def _poll(original: Original, poll: Any, milliseconds: Any = None, /) -> Any:
    masks = masks_of(poll).items()
    return _until_found(
        lambda: original(poll, 0),
        [fd for fd, mask in masks if mask != select.POLLOUT],
        [fd for fd, mask in masks if mask & select.POLLOUT],
        None if milliseconds is None or milliseconds < 0 else milliseconds / 1000,
    )


@replaces(select.epoll.poll)
def _epoll(original: Original, epoll: Any, /, timeout: Any = None, maxevents: int = -1) -> Any:
    return _until_found(
        lambda: original(epoll, 0, maxevents),
        [epoll.fileno()],
        [],
        None if timeout is None or timeout < 0 else timeout,
    )
