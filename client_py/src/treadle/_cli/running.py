"""`treadle run`: ships a script, which never runs here, and prints what it writes."""

import codecs
import contextlib
import errno
import functools
import itertools
import operator
import os
import queue
import stat
import sys
import threading
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TextIO

import treadle
from treadle._backends.daemon.byte_stream import ByteStream
from treadle._backends.daemon.stream_ends import JobEnd
from treadle._bundles.client_state import Process
from treadle._bundles.files import File
from treadle._errors import ChanClosed, StreamBroken
from treadle._rpc.waiter import THREAD, block_on
from treadle._text import printable
from treadle._worker.script.input import Input
from treadle._worker.script.main import Script, run_script
from treadle._worker.script.output import Output

from .exits import Exit, fail, fail_with

_WRITES_AHEAD = 1024
_INPUT_PIECE = 256 << 10


class _Printer:
    """Bytes pass as they are, but for a terminal, which gets only text."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._decoder = decoder if file.isatty() else None

    def write(self, data: bytes, *, is_last: bool = False) -> None:
        if self._decoder is not None:
            text = printable(self._decoder.decode(data, is_last), keep="\n\r\t")
            data = text.encode(self._file.encoding, "backslashreplace")
        self._file.buffer.write(data)
        self._file.buffer.flush()


class _Feeder:
    """Answers each of the script's requests with one read of standard input. That may wait, so it
    has a thread of its own."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._requests: queue.SimpleQueue[int] = queue.SimpleQueue()
        threading.Thread(target=self._answer, daemon=True).start()

    def write(self, data: bytes, *, is_last: bool = False) -> None:
        """Each byte is a request."""
        for request in data:
            self._requests.put(request)

    def _answer(self) -> None:
        with contextlib.suppress(treadle.TreadleError):  # The output tells of the job's end.
            while self._requests.get():
                self._stream.wait(functools.partial(self._stream.offer, self._read()), None)

    def _read(self) -> bytes:
        try:
            return b"\0" + (os.read(0, _INPUT_PIECE) if sys.stdin else b"")
        except OSError as error:
            return bytes([error.errno or errno.EIO])


def run(client: treadle.Client, path: Path, arguments: Sequence[str]) -> int:
    """Returns the script's exit status."""
    feed, stream = ByteStream(client._server, 1), ByteStream(client._server, _WRITES_AHEAD)
    job = _submit(client, path, arguments, (JobEnd(feed, Input), JobEnd(stream, Output)))
    printers = _Feeder(feed), _Printer(sys.stdout), _Printer(sys.stderr)
    # The log has what the engine says of the job, and what is written after the script's end.
    log = threading.Thread(target=_print_log, args=(job, _Printer(sys.stderr)), daemon=True)
    log.start()
    try:
        broken = _print_output(stream, printers)
    except KeyboardInterrupt:
        # Without waiting, since the script may have more to write as it unwinds.
        block_on(job._handle.cancel(THREAD, wait=False))
        feed.close()
        _print_output(stream, printers)
        raise
    if broken is not None and isinstance(broken.__cause__, treadle.Unavailable):
        fail(Exit.NO_DAEMON, f"the script is cut short, for the daemon is lost: {broken.__cause__}")
    log.join()
    if broken is not None:
        fail_with(Exit.FAILED, f"job {job.id} {job.status().state}", broken.__cause__ or broken)
    return int(job.result())


def _submit(
    client: treadle.Client, path: Path, arguments: Sequence[str], ends: tuple[JobEnd, JobEnd]
) -> treadle.Job[int]:
    file, daemon = File(path.absolute(), PurePosixPath("__main__.py")), client._server
    # Only for as long as it takes to find its siblings, which this process must never import.
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        environment, limit = daemon.environment(), daemon.info.max_bundle_bytes
        daemon.bundler.bundle_for(file.imports, environment, Process(), limit, exact=False)
    finally:
        sys.path.remove(folder)
    directory = os.getcwd() if daemon.same_host else None
    script = Script(str(file.path), file.data, [str(path), *arguments], directory, _has_input())
    view = client.options(name=printable(path.stem)[:64], durable=False, isolated=True)
    return treadle.Job(view._backend.prepare_call(run_script, (script, *ends), {}, file.imports)())


def _has_input() -> bool:
    return sys.stdin is not None and not stat.S_ISCHR(os.fstat(0).st_mode)


def _print_output(
    stream: ByteStream, printers: Sequence[_Feeder | _Printer]
) -> StreamBroken | None:
    """Until the job has ended. Returns why, unless it succeeded. `printers` go by descriptor."""
    try:
        while True:
            values = stream.wait(lambda: stream.take_up_to(_WRITES_AHEAD), None)
            for descriptor, writes in itertools.groupby(values, operator.itemgetter(0)):
                printers[descriptor].write(b"".join(each[1:] for each in writes))
    except (ChanClosed, StreamBroken) as ending:
        for printer in printers:
            printer.write(b"", is_last=True)
        return ending if isinstance(ending, StreamBroken) else None


def _print_log(job: treadle.Job[int], printer: _Printer) -> None:
    with contextlib.suppress(treadle.TreadleError, BrokenPipeError):  # The output tells of both.
        for text in job.stream_logs():
            printer.write(text.encode())
