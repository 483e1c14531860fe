"""Tracebacks whose frames know where their function starts, as IPython needs to find a line."""

import functools
import traceback
from collections.abc import Sequence
from types import CodeType, TracebackType
from typing import Any


def reduce(head: TracebackType) -> tuple[Any, ...]:
    frames = []
    for frame, line in traceback.walk_tb(head):
        code = frame.f_code
        names = {k: frame.f_globals[k] for k in ("__file__", "__name__") if k in frame.f_globals}
        frames.append((code.co_filename, code.co_name, code.co_firstlineno, line, names))
    return make_traceback, (frames,)


def make_traceback(frames: Sequence[Any]) -> TracebackType | None:
    head = None
    for filename, name, first_line, line, names in reversed(frames):
        line = max(line or first_line, 1)
        first_line = min(max(first_line, 1), line)
        stub = _raising_after(line - first_line)
        try:
            exec(stub.replace(co_filename=filename, co_name=name, co_firstlineno=first_line), names)
        except LookupError as error:
            made = error.__traceback__ and error.__traceback__.tb_next
            if made is not None:
                made.tb_next, head = head, made
    return head


@functools.lru_cache(maxsize=256)
def _raising_after(lines: int) -> CodeType:
    # Before 3.11, code starts at its first statement.
    return compile("pass;" * (lines > 0) + "\n" * lines + "raise LookupError", "<string>", "exec")
