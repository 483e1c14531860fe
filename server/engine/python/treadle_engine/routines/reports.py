"""What a job is told of routines that have failed, or can never go on."""

import collections
import sys
import traceback

from treadle._errors import CONSEQUENCES, Deadlock
from treadle_host.failures import Interrupted

from ..core.resources import JobResources
from ..core.scope import current_scope

Stack = tuple[tuple[str, int, str], ...]

_MAX_STACKS = 20
_MAX_FRAMES = 12
_OUR_MODULES = ("treadle.routines.", "treadle._worker.script.")


class FailedRoutine:
    """Unless it is collected, it fails the job. It also goes to the job's log: when its handle is
    dropped, or the job ends."""

    _settled = True

    def __init__(self, function: object, error: BaseException) -> None:
        self.follows = isinstance(error, CONSEQUENCES)
        self._error = error
        self._traceback = error.__traceback__
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._scope = current_scope()
        resources = self._scope._resources() if self._scope else None
        self._uncollected = resources.uncollected if resources else {}
        self._key = id(error), id(self)
        if resources and (fatal := _what_fails_the_job(error, resources)) is not None:
            self._uncollected[self._key] = fatal
        if isinstance(error, Interrupted) or self._scope is None:
            return
        self._settled = False
        if resources:
            resources.failed_routines.add(self)

    def collect(self) -> BaseException:
        self._uncollected.pop(self._key, None)
        return self._settle()

    def _settle(self) -> BaseException:
        self._settled = True
        return self._error.with_traceback(self._traceback)

    def report(self) -> None:
        if self._settled or self._scope is None:
            return
        text = "".join(traceback.format_exception(self._settle()))
        text = f"treadle: the routine {self._name} failed, and nobody asked why:\n{text}"
        self._scope._write(text.encode(errors="backslashreplace"))

    __del__ = report


def _what_fails_the_job(error: BaseException, resources: JobResources) -> BaseException | None:
    """Stopping routines makes some fail, which is no fault of the job's. But one that has closed a
    channel on its way out may be why the job's function has returned."""
    if isinstance(error, CONSEQUENCES):
        return None
    if not (resources.is_stopping_routines or isinstance(error, Interrupted)):
        return error
    before: BaseException | None = error
    while isinstance(before, Interrupted):
        before = before.__context__
    for closing, left_with in resources.closing_errors.copy():  # Other routines may append.
        if closing is before and (left_with or closing is error):
            return closing
    return None


def stack_here(depth: int = 1) -> Stack:
    """The calling code's, outermost frame first, without those of our own modules."""
    try:
        innermost = sys._getframe(depth)
    except ValueError:  # As in go(chan.recv).
        return ()
    frames = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_stack(innermost)
        if not str(frame.f_globals.get("__name__")).startswith(_OUR_MODULES)
    ]
    return tuple(reversed(frames[:_MAX_FRAMES]))


def deadlock(stacks: list[Stack]) -> Deadlock:
    kinds = collections.Counter(stacks).most_common()
    parts = [f"the job's function waits at\n{_format(stack_here(2))}"]
    for stack, count in kinds[:_MAX_STACKS]:
        who = "1 routine waits" if count == 1 else f"{count} routines wait"
        parts.append(f"{who} at\n{_format(stack)}")
    if rest := sum(count for _, count in kinds[_MAX_STACKS:]):
        parts.append(f"{rest} more wait elsewhere\n")
    return Deadlock("all of the job's routines are blocked for good:\n" + "".join(parts).rstrip())


def _format(stack: Stack) -> str:
    frames = [traceback.FrameSummary(*frame) for frame in stack]
    return "".join(traceback.format_list(frames)) or "  a built-in function\n"
