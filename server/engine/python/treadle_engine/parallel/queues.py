"""asyncio's queues, for tasks on several threads."""

from asyncio import queues
from typing import Any

from .guards import Monitor, guarding
from .locks import Event


@guarding("put put_nowait get get_nowait task_done join shutdown")
class Queue(Monitor, queues.Queue[Any]):
    def __init__(self, maxsize: int = 0) -> None:
        super().__init__(maxsize)
        self._finished = Event()
        self._finished.set()


class PriorityQueue(Queue, queues.PriorityQueue[Any]):
    pass


class LifoQueue(Queue, queues.LifoQueue[Any]):
    pass
