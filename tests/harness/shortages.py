"""Takes disk or descriptors from a daemon, for the length of a `with` block."""

import contextlib
import errno
import itertools
import os

import psutil


@contextlib.contextmanager
def failing_writes(flag):
    flag.touch()
    try:
        yield
    finally:
        flag.unlink()


@contextlib.contextmanager
def filled_disk(ballast):
    try:
        with open(ballast, "wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    try:
        yield
    finally:
        ballast.unlink()


@contextlib.contextmanager
def few_descriptors(daemon, spare):
    process = psutil.Process(daemon.process.pid)
    soft, hard = process.rlimit(psutil.RLIMIT_NOFILE)
    used = set(map(int, os.listdir(f"/proc/{process.pid}/fd")))
    free = (number for number in itertools.count() if number not in used)
    process.rlimit(psutil.RLIMIT_NOFILE, (next(itertools.islice(free, spare, None)), hard))
    try:
        yield
    finally:
        # An engine that has started meanwhile has inherited the limit.
        with contextlib.suppress(psutil.NoSuchProcess):
            process.rlimit(psutil.RLIMIT_NOFILE, (soft, hard))
            for engine in process.children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    engine.rlimit(psutil.RLIMIT_NOFILE, (soft, hard))
