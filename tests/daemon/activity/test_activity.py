"""The recorded states are those that real threads are in, and the diagnoses follow from them.

Jobs here measure out their own CPU time or sleep. No test depends on how fast the machine is.
"""

import gc
import itertools
import os
import select
import signal
import sys
import threading
import time

import pytest

import treadle
from tests.harness import BUILD, ends, spin
from tests.harness.activity import (
    at_least_as_long,
    await_spans,
    await_state,
    burn,
    finished,
    seconds_by,
)
from tests.harness.shortages import few_descriptors


def shared_lock():
    """The same lock in every job of an engine."""
    return vars(sys).setdefault("test_lock", threading.Lock())


def kinds(job):
    job.result()
    return [diagnosis.kind for diagnosis in job.profile().diagnoses]


def own_kinds(job):
    """Without the diagnosis that any job rightly gets when other programs take the cores."""
    return [kind for kind in kinds(job) if kind != "too_few_cores"]


def test_a_spin_is_running_and_its_cpu_time_is_counted(client):
    job = client.options(name="spinner").submit(burn, 0.3)
    job.result()
    spans = [span for span in client.activity(job=job) if span.phase == "map"]
    states = seconds_by("state", spans)
    assert states["running"] > 0.9 * states.total()
    assert sum(span.cpu for span in spans) == pytest.approx(0.3, abs=0.03)
    assert {(span.job_id, span.job_name) for span in spans} == {(job.id, "spinner")}


@pytest.mark.parametrize(
    "sleep",
    [
        lambda seconds: time.sleep(seconds),
        lambda seconds: time.sleep.__wrapped__(seconds),
        lambda seconds: treadle.current().context.wait(seconds),
    ],
    ids=["interruptible", "the kernel's", "on the context"],
)
def test_a_sleep_is_an_io_wait(client, sleep):
    def timed(submitted):
        seconds, began = at_least_as_long(submitted, 0.15) * 2, time.monotonic()
        sleep(seconds)
        return seconds, time.monotonic() - began

    client.submit(lambda: timed and sleep(0)).result()  # It may import modules.
    job = client.submit(timed, time.monotonic())
    asked, taken = job.result()
    asleep = seconds_by("state", (it for it in client.activity(job=job) if it.cause == "sleep"))
    assert asleep.keys() == {"io_wait"}
    assert asked - 0.06 < asleep["io_wait"] < taken + 0.06
    assert job.profile().cpu_seconds < 0.05
    assert own_kinds(job) == ["io_wait"]


def test_sleeps_shorter_than_the_sampling_interval_are_seen(client):
    job = client.submit(lambda: [time.sleep(0.001) for _ in range(200)])
    job.result()
    assert seconds_by("cause", client.activity(job=job))["sleep"] > 0.15


def test_a_socket_read_is_an_io_wait_while_it_is_still_open(client, gate):
    job = client.submit(gate.door.wait)
    visitor = gate.next()
    last = await_state(client, job, "io_wait")[-1]
    assert (last.state, last.cause, last.phase, last.open) == ("io_wait", "io", "map", True)
    visitor.release()
    job.result()


def test_sampling_goes_on_after_the_daemon_has_run_out_of_descriptors(start):
    daemon = start()
    with daemon.connect() as client:
        await_state(client, client.submit(select.select, [], [], []), "io_wait")
        with few_descriptors(daemon, spare=0):
            job = client.submit(select.select, [], [], [])  # Its worker is new to the sampler.
            await_spans(client, job, lambda spans: seconds_by("state", spans).total() > 0.1)
        assert await_state(client, job, "io_wait")[-1].cause == "io"
    assert "withholds" not in "".join(daemon.log)


def test_a_contended_lock_is_blocked(client, gate):
    def hold(door):
        with shared_lock():
            door.wait()

    holder = client.submit(hold, gate.door)
    visitor = gate.next()
    waiter = client.submit(lambda: shared_lock().acquire() and shared_lock().release())
    last = await_state(client, waiter, "blocked", 0.3, share=0.7)[-1]
    assert (last.state, last.cause) == ("blocked", "lock")
    visitor.release()
    assert own_kinds(waiter) == ["lock_contention"]
    assert "lock_contention" not in kinds(holder)


def test_idle_workers_are_waiting_and_each_row_covers_the_window(start):
    with start("--workers=3").connect() as client:
        assert [(span.worker, span.state, span.job_id) for span in client.activity()] == [
            (worker, "waiting", None) for worker in range(3)
        ]
        client.map(burn, [0.01] * 20).result()
        for seconds in (None, 0.05):
            rows = [
                list(row)
                for _, row in itertools.groupby(client.activity(seconds), lambda s: s.worker)
            ]
            assert len(rows) == 3
            assert len({(row[0].start, row[-1].end) for row in rows}) == 1
            assert all(a.end == b.start for row in rows for a, b in itertools.pairwise(row))
        assert rows[0][-1].end - rows[0][0].start == pytest.approx(0.05, abs=1e-5)
        assert rows[0][-1].end == pytest.approx(time.time(), abs=5)


def test_time_goes_to_the_phase_that_spent_it(client):
    class Slow:
        def __reduce__(self):
            time.sleep(0.1)
            return int, ()

    class SlowToLoad:
        def __reduce__(self):
            return time.sleep, (0.1,)

    def mapper(_):
        time.sleep(0.1)
        yield "key", 1

    def reduce(*_):
        time.sleep(0.1)
        return Slow()

    job = client.map_reduce([SlowToLoad()], mapper, reduce=reduce)
    job.result()
    spans = client.activity(job=job)
    asleep = seconds_by("phase", (span for span in spans if span.cause == "sleep"))
    assert {phase for phase, seconds in asleep.items() if seconds > 0.08} == {
        "load",
        "map",
        "reduce",
        "encode",
    }
    assert "merge" in job.profile().by_phase

    for job in (
        client.submit(lambda _: Slow(), SlowToLoad()),
        client.map(lambda _: Slow(), [SlowToLoad()]),
    ):
        job.result()
        assert min(job.profile().by_phase[phase] for phase in ("load", "encode")) > 0.08


def test_with_the_gil_on_overlapping_work_is_blocked_and_not_parallel(start):
    with start("--gil=on").connect() as client:
        job = client.map(burn, [0.05] * 12)
        assert "gil" in kinds(job)
        assert "lock_contention" not in kinds(job)
        assert job.profile().parallelism < 1.15


def test_the_gil_is_recognized_after_an_extension_turns_it_on(start):
    def item(seconds):
        import needs_gil  # noqa: F401

        burn(seconds)

    with start(env={"PYTHONPATH": str(BUILD / "tests")}).connect() as client:
        job = client.map(item, [0.05] * 12)
        with pytest.warns(RuntimeWarning, match="needs_gil"):
            assert "gil" in kinds(job)
        assert client.timeline(job).title.endswith("GIL on")


def test_collection_pauses_are_told_from_locks(start, gate):
    def collect(door):
        kept = [[] for _ in range(500_000)]
        door.ring()
        while kept:
            gc.collect()

    with start().connect() as client:
        collector = client.submit(collect, gate.door)
        gate.next()
        victim = client.submit(spin)
        causes = seconds_by("cause", await_state(client, victim, "blocked", 0.5))
        assert causes["collection"] > 5 * causes["lock"]
        for job in (victim, collector):
            assert "collection_pauses" in [each.kind for each in job.profile().diagnoses]


def test_a_straggler_is_named(client):
    job = client.map(lambda n: time.sleep(0.6 if n == 17 else 0), range(40))
    assert "straggler" in kinds(job)
    assert any("around item 17." in each.finding for each in job.profile().diagnoses)


def test_the_pause_before_a_retry_is_named_and_counts_in_both_figures(client):
    job = client.options(retries=3, on_error="skip").map(lambda n: 1 / n, range(4))
    assert own_kinds(finished(client, job))[0] == "retries"
    assert job.profile().parallelism == pytest.approx(client.timeline(job).parallelism, rel=0.01)


def test_more_workers_than_cores_is_not_taken_for_parallelism(start):
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    with start("--workers=4", prefix=one_core).connect() as client:
        job = client.map(burn, [0.02] * 24)
        assert "too_few_cores" in kinds(job)
        assert job.profile().parallelism < 1.05


def test_spans_outlive_their_engine_and_its_rows_go_to_the_next(start, gate):
    daemon = start()
    with daemon.connect() as client:
        job = client.submit(gate.door.wait)
        first = gate.next()
        before = await_state(client, job, "io_wait")
        os.kill(first.pid, signal.SIGKILL)
        assert ends(first.pid)
        gate.next().release()
        job.result()
        after = client.activity(job=job)
        assert min(span.start for span in after) == pytest.approx(before[0].start, abs=1e-3)
        assert seconds_by("state", after)["io_wait"] >= 0.1
        assert {span.worker for span in client.activity()} == {0, 1}


def test_a_frozen_engine_is_still_watched(start, gate):
    def hog(door):
        door.ring()
        sum(range(10**12))

    with start("--gil=on").connect() as client:
        job = client.submit(hog, gate.door)
        gate.next()
        assert await_state(client, job, "running", 0.6)[-1].open


def test_only_the_newest_spans_are_kept(start):
    with start("--max-spans=100").connect() as client:
        first = finished(client, client.submit(abs, 0))
        jobs = client.submit_many(abs, range(500))
        assert [job.result() for job in jobs] == list(range(500))
        last = finished(client, client.submit(abs, 0))
        assert 50 < len([span for span in client.activity() if not span.open]) <= 100
        assert (client.activity(job=first), first.profile()) == ([], None)
        assert last.profile().seconds > 0

        long = client.submit(lambda: [time.sleep(0.0001) for _ in range(500)])
        long.result()
        assert long.profile().partial


def test_many_spans_come_in_pages_without_gaps(start):
    with start("--workers=1").connect() as client:
        # On a busy machine the daemon misses some, so the work that this takes varies.
        while len(spans := client.activity()) <= 40_000:
            client.submit(lambda: [burn(5e-5) or time.sleep(5e-5) for _ in range(11_000)]).result()
        assert all(a.end == b.start for a, b in itertools.pairwise(spans))


def test_recording_can_be_turned_off(start):
    with start("--max-spans=0").connect() as client:
        job = client.submit(abs, -1)
        assert (job.result(), job.profile(), client.activity()) == (1, None, [])


def test_bad_windows_are_refused(client):
    for seconds in (-1, float("nan")):
        with pytest.raises(ValueError, match="seconds"):
            client.activity(seconds)
    with pytest.raises(treadle.JobNotFound):
        client.activity(job="nonsense")
