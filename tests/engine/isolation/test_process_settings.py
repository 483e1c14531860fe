"""What a job sets or leaves in its engine, on the threads and in processes."""

import atexit
import contextlib
import csv
import logging
import os
import signal
import socket
import sys
import threading

import numpy as np
import pytest

import treadle


@pytest.fixture(scope="module", params=["threads", True])
def alone(request):
    """All its jobs have the same worker."""
    with treadle.local(1, runtime=request.param) as client:
        yield client


@pytest.mark.parametrize("durable", [True, False])
def test_a_jobs_logging_configuration_is_its_own(alone, folder, durable):
    def talk(text):
        logging.getLogger("library").info("%s, softly", text)
        logging.getLogger("library").warning(text)

    def configure():
        logging.basicConfig(filename=folder / "log", level=logging.INFO, format="%(message)s")
        talk("first")
        logging.disable()
        talk("unheard")

    view = alone.options(durable=durable)
    view.submit(talk, "earlier").result()
    view.submit(configure).result()
    (later := view.submit(talk, "second")).result()
    assert ((folder / "log").read_text(), later.logs()) == ("first, softly\nfirst\n", "second\n")


def test_a_function_of_os_that_is_the_job_itself_changes_nothing_for_the_next(alone, folder):
    def look():
        os.umask(mask := os.umask(0))
        return os.getcwd(), mask

    before = alone.submit(look).result()
    alone.submit(os.umask, 0o123).result()
    with contextlib.suppress(treadle.TreadleError):  # The threads refuse it.
        alone.submit(os.chdir, folder).result()
    assert alone.submit(look).result() == before


def test_a_process_puts_aside_a_jobs_limits_and_timer():
    def look():
        limits = sys.getrecursionlimit(), sys.get_int_max_str_digits(), csv.field_size_limit()
        return *limits, socket.getdefaulttimeout(), signal.getitimer(signal.ITIMER_REAL)

    def change():
        sys.setrecursionlimit(2345)
        sys.set_int_max_str_digits(0)
        csv.field_size_limit(10)
        socket.setdefaulttimeout(3)
        signal.alarm(1000)
        return look()[:4]

    with treadle.local(1, runtime=True) as client:
        before = client.submit(look).result()
        assert client.submit(change).result() == (2345, 0, 10, 3)
        assert client.submit(look).result() == before


@pytest.mark.parametrize("runtime", ["threads", True])
def test_an_engine_that_ends_runs_atexit_and_flushes_open_files(folder, runtime):
    def start():
        sys.kept_open = open(folder / "open", "a")  # noqa: SIM115
        atexit.register((folder / "exited").touch)

    with treadle.local(1, runtime=runtime) as client:
        client.options(initializer=start).map(lambda n: sys.kept_open.write(f"{n}"), range(5))
    assert ((folder / "open").read_text(), (folder / "exited").exists()) == ("01234", True)


@pytest.mark.parametrize("durable", [True, False])
def test_a_write_to_a_copy_of_a_mapped_file_is_an_error(alone, folder, durable):
    table = np.memmap(folder / "table", "f8", "w+", shape=4)
    table[:] = 2
    view = alone.options(durable=durable)
    assert view.submit(lambda it: it.sum() + table.sum(), table[:1]).result() == 10
    for job in (view.submit(lambda: table.fill(1)), view.submit(lambda it: it.fill(1), table)):
        with pytest.raises(ValueError, match="read-only"):
            job.result()


def test_no_routine_takes_an_rlock_that_a_finished_one_holds(alone):
    def job():
        from treadle.routines import go

        lock = threading.RLock()
        return [go(lock.acquire, timeout=0.002).result() for _ in range(20)]

    assert alone.submit(job).result() == [True] + [False] * 19
