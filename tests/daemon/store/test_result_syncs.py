"""What a power cut leaves of results whose blobs are synced late, or never."""

import operator

import pytest

import treadle
from tests.harness import run
from tests.harness.power_cuts import cut_power
from treadle._rpc.waiter import THREAD, iterate

LARGE = 100_000  # Past what a report embeds.


def large(i):
    return bytes([i]) * LARGE


@pytest.fixture
def synced(folder):
    return folder / "synced"


@pytest.fixture
def daemon(start, synced):
    return start(program="treadled-faulty", env={"FAULTS_SYNCED": str(synced)})


def result_blobs(daemon):
    return set((daemon.folder / "blobs").glob("r*"))


def cut(daemon, synced):
    daemon.kill()
    cut_power(daemon.folder, synced)


def test_a_map_reduce_that_has_succeeded_is_whole_after_a_power_cut(daemon, synced):
    with daemon.connect() as client:
        job = client.map_reduce(range(8), lambda i: [(i, large(i))], combine=operator.add)
        job.result()
    assert result_blobs(daemon)
    cut(daemon, synced)
    with daemon.start().connect() as client:
        assert client.job(job.id).result() == {i: large(i) for i in range(8)}
        assert client.job(job.id).status().attempts == 1


def test_the_damaged_batches_of_an_unfinished_map_reduce_are_dropped(daemon, synced, folder, gate):
    door, passed = gate.door, folder / "passed"

    def reduce(key, values):
        # Keys that are not plain are merged last, once the batches of the others are sent.
        if isinstance(key, frozenset) and not passed.exists():
            door.wait()
        return large(sum(values))

    expected = {key: large(1) for key in (*range(8), frozenset())}
    with daemon.connect() as client:
        job = client.options(queue="held").map_reduce(
            list(expected), lambda key: [(key, 1)], reduce=reduce
        )
        gate.next()
        first = next(it for it in iterate(job._handle._read(THREAD, None)) if it.batches)
        client.pause("held")
    cut(daemon, synced)
    lost, *emptied = result_blobs(daemon) or [daemon.folder / "blobs" / "r0"]
    lost.unlink(missing_ok=True)
    for blob in emptied:
        blob.write_bytes(b"")
    backup = run("treadled", f"--data-dir={daemon.folder}", f"--backup={folder / 'copy'}")
    assert (backup.returncode, backup.stderr) == (0, "")

    with daemon.start().connect() as client:
        (stored,) = iterate(client.job(job.id)._handle._read(THREAD, None, stored_only=True))
        assert not stored.batches
        assert stored.generation > first.generation
    daemon.stop()
    passed.touch()
    with daemon.start().connect() as client:
        assert not result_blobs(daemon)
        client.resume("held")
        assert client.job(job.id).result() == expected


def test_a_result_that_is_not_durable_is_not_synced_and_goes_with_its_daemon(daemon, synced):
    with daemon.connect() as client:
        job = client.options(durable=False).map(large, range(3))
        assert job.result() == [large(i) for i in range(3)]
        client.pause("any")  # Its commit syncs the job's rows too.
        blobs = result_blobs(daemon)
        assert blobs
        assert not any(blob.name in listing(synced) for blob in blobs)
        cut(daemon, synced)
    with daemon.start().connect() as client, pytest.raises(treadle.JobNotFound):
        client.job(job.id).result()


def listing(synced):
    path = synced / "blobs.listing"
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize("source_is_finished", [True, False])
def test_a_durable_job_outlasts_a_source_that_is_not(daemon, synced, source_is_finished):
    with daemon.connect() as client:
        client.pause("first")
        client.pause("second")
        source = client.options(durable=False, queue="first").map(large, range(3))
        if source_is_finished:
            client.resume("first")
            source.result()
        job = client.options(queue="second").map(sum, source)
        client.resume("first")
        source.result()
        client.pause("any")  # Its commit syncs the source's outcome too.
        cut(daemon, synced)
    with daemon.start().connect() as client:
        client.resume("second")
        assert client.job(job.id).result() == [0, LARGE, 2 * LARGE]
