"""asyncio's locks, for tasks on several threads."""

from asyncio import locks

from .guards import Monitor, guarding


@guarding("acquire release")
class Lock(Monitor, locks.Lock):
    pass


@guarding("wait set clear")
class Event(Monitor, locks.Event):
    pass


@guarding("wait notify notify_all")
class Condition(Monitor, locks.Condition):
    def __init__(self, lock: Lock | None = None) -> None:
        super().__init__(lock or Lock())


@guarding("acquire release locked")
class Semaphore(Monitor, locks.Semaphore):
    pass


@guarding("release")
class BoundedSemaphore(Semaphore, locks.BoundedSemaphore):
    def release(self) -> None:
        locks.BoundedSemaphore.release(self)


class Barrier(locks.Barrier):
    """All its state is under its condition."""

    def __init__(self, parties: int) -> None:
        super().__init__(parties)
        self._cond = Condition()
