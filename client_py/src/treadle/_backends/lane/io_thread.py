"""The thread that keeps engines in a route's lane, for as long as that has tasks.

On the threads, one engine takes them all. In processes there is one for each unfinished task, up
to the number of workers.

It sleeps unless a ring is full, or an executor's futures are to be settled. A task that an engine
has started but cannot finish becomes a stored job, so that the daemon can find the one at fault.
"""

import itertools
import select
import time

from treadle._backends import failures
from treadle._backends.extension import Task
from treadle._errors import JobCancelled
from treadle.v1 import job_pb2

from .member import Member
from .route import Route

# After so many members in a row have left with no task finished, the tasks go the ordinary way.
_MAX_IDLE_MEMBERS = 3
_TICK_MS = 1
# If no task ends for so long, the members' processes may be busy with other jobs.
_STALL_MS = 250


class IoThread:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._caller = route.caller
        self._owner = route.owner
        self._members: dict[int, Member] = {}
        """By number. One that has left stays until it is known what is to become of its tasks."""
        self._diverted: list[Task] = []
        """The queued tasks that are being stored, which may fail."""
        self._idle_members = 0
        self._is_usable = True
        self._finished_seen = -1
        self._stall_at = 0.0
        self._reserve: Member | None = None
        """The member that was last added for a stall."""

    def run(self) -> None:
        while True:
            try:
                self._serve()
            except Exception as error:
                self._fail_all(error)
            if self._end_if_idle():
                return

    def give_up(self, error: Exception) -> None:
        """In place of `run`."""
        self._fail_all(error)
        while not self._end_if_idle():
            self._fail_all(error)

    def _fail_all(self, error: Exception) -> None:
        tasks, self._diverted = self._diverted, []
        while self._members:
            member = self._members.popitem()[1]
            member.leave()
            tasks += member.started
        for task in tasks + self._take_queued():
            self._caller.divert(task, error)

    def _take_queued(self) -> list[Task]:
        return self._caller.take_queued(self._route, self._route.task_type)

    def _end_if_idle(self) -> bool:
        is_done = self._caller.rest()
        self._owner.deliver_news(self._route)
        if is_done:
            self._owner.end_io_thread(self)
        return is_done

    def _serve(self) -> None:
        """Until no member is left."""
        self._is_usable = True
        self._add_members()
        while self._members:
            ended = self._wait()
            for number, member in list(self._members.items()):
                if member.id in ended or member.has_ended():
                    member.leave()
                if member.has_left and (member.has_ended() or not member.started):
                    self._settle(member)
                    del self._members[number]
            if self._members:
                self._add_members()
        if not self._is_usable:
            self._owner.avoid_lane()
            self._diverted = self._take_queued()
            self._owner.divert(self._route, self._diverted)
            self._diverted = []

    def _add_members(self) -> None:
        if self._is_stalled() and self._has_room():
            self._reserve = self._add_member()
        while self._has_room():
            if self._members and self._caller.count_pending() <= len(self._members):
                return self._caller.wake_io_thread_above(len(self._members))
            self._add_member()
        return None

    def _has_room(self) -> bool:
        return self._is_usable and len(self._members) < self._route.width

    def _is_stalled(self) -> bool:
        """Not once a further member has joined, since that would have taken a waiting task."""
        now, finished = time.monotonic(), self._caller.finished()
        if finished != self._finished_seen or not (self._members and self._caller.count_pending()):
            self._finished_seen, self._reserve = finished, None
        elif now < self._stall_at:
            return False
        elif self._reserve is None or not self._reserve.has_joined:
            self._stall_at = now + _STALL_MS / 1000
            return True
        self._stall_at = now + _STALL_MS / 1000
        return False

    def _add_member(self) -> Member | None:
        number = next(it for it in itertools.count() if it not in self._members)
        session = self._owner.session()
        try:
            member = self._members[number] = Member(self._route, number)
        except OSError:
            self._is_usable = False
            return None
        member.start(session)
        return member

    def _wait(self) -> list[int]:
        """Returns the ids of the members whose engines have hung up."""
        poll, own = select.poll(), self._caller.io_descriptor()
        waiting = {it.listener.fileno(): it for it in self._members.values() if it.is_waiting()}
        for descriptor in (own, *waiting):
            poll.register(descriptor, select.POLLIN)
        if self._owner.is_executor:
            poll.register(self._caller.listen(), select.POLLIN)
            self._caller.stop_listening()  # It stays open for this thread.
        longest = _STALL_MS if self._has_room() else None
        while True:
            is_armed = self._owner.deliver_news(self._route)
            ready = dict(poll.poll(longest if is_armed else _TICK_MS))
            knocked = [waiting[it] for it in ready if it in waiting]
            for member in knocked:
                member.admit()
            if knocked or own in ready or (longest and time.monotonic() >= self._stall_at):
                return self._caller.poll()

    def _settle(self, member: Member) -> None:
        """For one that has left."""
        if self._caller.finished() > member.finished_before:
            self._idle_members = 0
        elif self._caller.count_pending() >= len(self._members):
            self._idle_members += 1
        if self._idle_members >= _MAX_IDLE_MEMBERS:
            self._idle_members, self._is_usable = 0, False
        if member.started or (member.has_ended() and not member.has_joined):
            job = member.outcome()
            if job.state == job_pb2.JOB_STATE_CANCELLED:
                raise JobCancelled("the job of the task's lane was cancelled")
            if not member.has_joined and job.state != job_pb2.JOB_STATE_SUCCEEDED:
                self._is_usable = False
            innocent = [it for it in member.started if not self._fail_if_guilty(it, job.failure)]
            self._owner.divert(self._route, innocent)

    def _fail_if_guilty(self, task: Task, failure: job_pb2.Failure) -> bool:
        route = self._route
        if failure.item_index != route.native.number(task):
            return False
        if failure.kind == job_pb2.FAILURE_KIND_TIMED_OUT:
            self._caller.divert(task, route.timed_out())
        elif failure.kind == job_pb2.FAILURE_KIND_CRASHED:
            of_task = job_pb2.Failure()
            of_task.CopyFrom(failure)
            of_task.ClearField("item_index")
            self._caller.divert(task, failures.to_exception(route.daemon, of_task))
        else:
            return False
        return True
