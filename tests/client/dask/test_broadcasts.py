"""What a job sends to the hosts travels once, and is freed with its job."""

import gc
import os
import sys
import time

import distributed
import psutil
import pytest

import treadle
import treadle.dask
from tests.harness import PATIENCE, write_files


def until(condition):
    """Dask tells nobody when it forgets something."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline


def parcels(hosts):
    plugins = hosts.client.run(lambda dask_worker: [*dask_worker.plugins]).values()
    return [name for each in plugins for name in each if name.startswith("treadle-")]


def test_a_result_is_freed_with_its_job(hosts, cluster):
    def is_freed(dask_scheduler):
        return not any(job_id in str(key) for key in dask_scheduler.tasks)

    job = cluster.map_reduce(range(100), lambda it: [(it, it)])
    job_id = job.id
    job.result()
    assert not hosts.client.run_on_scheduler(is_freed)
    del job
    gc.collect()
    until(lambda: hosts.client.run_on_scheduler(is_freed))


def test_a_large_closure_travels_once_and_goes_with_its_job(hosts, cluster):
    table = os.urandom(1 << 20)
    workers = list(hosts.workers.values()) if hosts.has_namespaces else []
    before = [each.received_bytes() for each in workers]
    job = cluster.options(shares=24).map(lambda it: table[it], range(240))
    assert bytes(job.result()) == table[:240]
    for worker, earlier in zip(workers, before, strict=True):
        assert worker.received_bytes() - earlier < 2 * len(table)
    assert parcels(hosts)
    del job
    gc.collect()
    until(lambda: not parcels(hosts))


def test_a_client_that_is_never_closed_leaves_nothing(hosts):
    with distributed.Client(hosts.address, set_as_default=False) as dask:
        cluster = treadle.dask.connect(dask, workers=2)
        assert cluster.submit(len, cluster.put(b"ab")).result() == 2
        assert parcels(hosts)
    until(lambda: not parcels(hosts))


def test_a_job_outlasts_other_clients_good_and_bad_settings(hosts, cluster, folder, gate):
    door, marker = gate.door, folder / "replaced"
    job = cluster.options(shares=3).map(lambda it: marker.exists() or door.wait(), range(3))
    pids = [gate.next().pid for _ in range(3)]
    with pytest.raises(treadle.TreadleError, match="--memory-limt"):
        treadle.dask.connect(hosts.client, memory_limt="1G")
    assert all(map(psutil.pid_exists, pids))
    marker.touch()
    treadle.dask.connect(hosts.client, workers=1).close()
    assert job.result() == [True] * 3


def test_the_bundle_and_shared_values_reach_each_host_once(hosts, folder, monkeypatch):
    size = 2 << 20
    write_files(folder, {"shipped/__init__.py": "def twice(x): return 2 * x"})
    (folder / "shipped/ballast").write_bytes(os.urandom(size))
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, "shipped", shipped := __import__("shipped"))
    workers = list(hosts.workers.values()) if hosts.has_namespaces else []
    before = [each.received_bytes() for each in workers]
    with treadle.dask.connect(hosts.client, workers=2, include="shipped") as cluster:
        table = cluster.put(os.urandom(size))
        for _ in range(2):
            job = cluster.map(lambda it: shipped.twice(it) + len(table), range(200))
            assert job.result() == [2 * it + size for it in range(200)]
    for worker, earlier in zip(workers, before, strict=True):
        assert 2 * size < worker.received_bytes() - earlier < 3 * size
    assert not parcels(hosts)
