"""Waits for a lane's task on an event loop, which the engine wakes through a descriptor."""

import asyncio

from treadle._backends.extension import Task

from .route import Route


async def task_ends(route: Route, task: Task, seconds: float | None) -> bool:
    """Returns False if it has not ended within that time."""
    if route.caller.wait(task, 0, None) or not route.caller.watch(task):
        return True
    loop, number = asyncio.get_running_loop(), route.native.number(task)
    descriptor = route.caller.listen()
    if not route.watchers:
        loop.add_reader(descriptor, _wake_finished, route)
    woken: asyncio.Future[bool] = loop.create_future()
    route.watchers.setdefault(number, set()).add(woken)
    timer = seconds is not None and loop.call_later(seconds, _wake, woken, False)
    try:
        _wake_finished(route)
        return await woken
    finally:
        if timer:
            timer.cancel()
        route.watchers[number].discard(woken)
        if not route.watchers[number]:
            del route.watchers[number]
        if not route.watchers:
            loop.remove_reader(descriptor)
        route.caller.stop_listening()


def _wake_finished(route: Route) -> None:
    for number in route.caller.take_news(True)[0]:
        for woken in route.watchers.get(number, ()):
            _wake(woken, True)


def _wake(woken: "asyncio.Future[bool]", has_ended: bool) -> None:
    if not woken.done():
        woken.set_result(has_ended)
