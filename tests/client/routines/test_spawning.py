"""Starting routines, and their handles. PYTEST_DONT_REWRITE"""

import contextvars
import sys
import threading

import pytest

import treadle
from tests.client.routines.bodies import fail
from tests.harness.job_side import in_job, raises
from treadle import routines
from treadle.routines import (
    Chan,
    Context,
    ErrGroup,
    Mutex,
    Once,
    RWMutex,
    Select,
    WaitGroup,
    after,
    go,
    merge,
    once,
    routine,
    select,
    synchronized,
)


@pytest.mark.parametrize(
    "use",
    [
        lambda: go(print),
        routine(print),
        once(print),
        synchronized(print),
        lambda: after(1),
        lambda: Chan[int](),
        *[Chan, Context, ErrGroup, Mutex, Once, RWMutex, Select, WaitGroup],
        *[merge, select, routines.free_threading, routines.with_cancel],
    ],
)
def test_a_client_is_told_that_it_belongs_in_a_job(use):
    with pytest.raises(treadle.TreadleError, match="belongs in a job"):
        use()


@in_job
def test_a_handle_gives_the_value_or_the_exception():
    assert go(int, "ff", base=16).result() == 255
    assert routine(divmod)(7, 2).result() == (3, 1)
    failed = go(fail, "no")
    assert failed.join()
    for _ in range(2):
        with raises(ValueError, "no"):
            failed.result()
    with raises(TypeError, "needs a function"):
        go(None)


@in_job
def test_a_wait_for_a_handle_can_run_out():
    chan = Chan()
    handle = go(chan.recv)
    assert (handle.done(), handle.join(0), handle.join(0.01)) == (False, False, False)
    with raises(TimeoutError):
        handle.result(timeout=0.01)
    chan.send(5)
    assert (handle.result(), handle.done()) == (5, True)


@in_job
def test_each_routine_has_its_own_variables_and_exception():
    name, local, ready = contextvars.ContextVar("name"), threading.local(), WaitGroup(20)

    def hold(number):
        inherited = name.get()
        name.set(number)
        local.number = number
        try:
            fail(number)
        except ValueError:
            ready.done()
            ready.wait()
            return inherited, name.get(), local.number, sys.exception().args, treadle.current().id

    name.set("parent")
    results = [handle.result() for handle in [go(hold, number) for number in range(20)]]
    assert results == [("parent", n, n, (n,), treadle.current().id) for n in range(20)]
    assert name.get() == "parent"


@pytest.mark.threads_only
def test_free_threading_says_whether_the_gil_is_off(client, start):
    def pipeline():
        chan = Chan()
        go(chan.send, routines.free_threading())
        return go(chan.recv).result()

    assert client.submit(pipeline).result() is True
    with start("--gil=on").connect() as other:
        assert other.submit(pipeline).result() is False
