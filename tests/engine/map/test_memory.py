"""A map stays within the memory limit, however the system schedules its workers."""

import ctypes
import gc

import pytest

import treadle

pytestmark = pytest.mark.unsanitized


def hold_up(seconds):
    """Sleeps attached to Python, as a thread does that has lost its core.

    Meanwhile no memory that the other workers free can be used again.
    """
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


def in_its_items(index):
    if index % 300 == 0:
        hold_up(0.2)


def in_a_collection(index):
    if index == 0:
        gc.callbacks.append(lambda phase, _: phase == "stop" and hold_up(0.5))
        hold_up(0.5)


@pytest.mark.parametrize("held_up", [in_its_items, in_a_collection])
def test_a_worker_that_is_held_up_does_not_take_the_others_past_the_limit(start, held_up):
    def count(pair):
        held_up(treadle.current().index)
        return len(pair[1])

    with start("--memory-limit=160M").connect() as client:
        lists = client.map_reduce(range(600_000), lambda n: [(n % 6000, str(n % 10) * 1000)])
        job = client.options(isolated=True).map(count, lists)
        assert sum(job) == 600_000
        assert job.status().attempts == 1
