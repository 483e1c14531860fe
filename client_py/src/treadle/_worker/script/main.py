"""Runs a script as the interpreter would, from `__main__` to its exit status."""

import atexit
import builtins
import contextlib
import ctypes
import gc
import importlib.util
import io
import linecache
import os
import sys
import threading
import types
from typing import NamedTuple

from treadle._current import current

from .input import Input, make_descriptor_unreadable
from .output import Output


class Script(NamedTuple):
    path: str
    """On the client's host."""
    source: bytes
    argv: list[str]
    directory: str | None
    """The client's, if the daemon is on its host."""
    has_input: bool
    """Whether the command's standard input is a pipe or a file."""


def run_script(script: Script, input: Input, output: Output) -> int:
    """Returns its exit status."""
    sys.argv[:] = script.argv
    input.install(lambda: output.write(0, b"?"))
    if script.has_input:
        make_descriptor_unreadable()
    # Threads inherit this, and workers and routines count as daemons.
    vars(threading)["_DummyThread"].daemon = False
    pid = os.getpid()
    with output.capturing():
        try:
            _enter_directory(script)
            status = _execute(script)
            vars(threading)["_shutdown"]()  # Waits for its threads and executors.
            atexit._run_exitfuncs()
        finally:
            _flush_files()
        if os.getpid() != pid:  # A forked child, which shares the parent's stream.
            os._exit(status)
    return status


def _enter_directory(script: Script) -> None:
    try:
        os.chdir(script.directory or os.curdir)
    except OSError as error:  # The daemon may be in a container, or another user's.
        print(f"treadle: the script runs in the daemon's own folder: {error}", file=sys.stderr)


def _execute(script: Script) -> int:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__file__=script.path, __builtins__=builtins, __cached__=None)
    try:
        code = compile(script.source, script.path, "exec", dont_inherit=True)
        _remember_lines(script)
        exec(code, vars(module))
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return (request.code or 0) & 0xFF
        print(request.code, file=sys.stderr)
    except BaseException as error:
        if current().context.done():
            raise
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
    else:
        return 0
    return 1


def _remember_lines(script: Script) -> None:
    """Whatever has that name on this host may be another version, or another file."""
    with contextlib.suppress(ValueError, SyntaxError):  # A comment may hold any bytes.
        lines = io.StringIO(importlib.util.decode_source(script.source)).readlines()
        linecache.cache[script.path] = (len(script.source), None, lines, script.path)


def _flush_files() -> None:
    """An engine ends without finalizing, which is where Python flushes what is left open."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for each in gc.get_objects():
        if type(each) in kinds:
            with contextlib.suppress(OSError, ValueError):
                each.flush()
    ctypes.CDLL(None).fflush(None)
