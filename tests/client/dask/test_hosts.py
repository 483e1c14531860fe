"""Hosts that join, die, or lack what a job needs."""

import contextlib
import os
import signal
import sys
import time

import psutil
import pytest

import treadle
import treadle.dask
from loadtest.bench.hosts import cluster as make_cluster
from tests.client.dask.clusters import MISSING, emit, host_of_engine, sequential, shadowed
from tests.harness import ends, write_files


@contextlib.contextmanager
def one_more(hosts, env):
    (worker,) = hosts.add(env=env)
    try:
        yield worker
    finally:
        hosts.kill(worker.address)


def test_workers_join_a_daemon_that_is_running(hosts, start, folder):
    daemon = start(f"--allow-files={folder}", f"--runtime=plain={sys.executable}")
    (folder / "a.txt").write_text("a\nbb\n")
    with treadle.dask.connect(hosts.client, address=daemon.address) as cluster:
        assert cluster.submit(os.getppid).result() == daemon.process.pid
        assert cluster.map(len, treadle.lines(folder / "*.txt", on_server=True)).result() == [1, 2]
        job = cluster.options(runtime="plain").map(lambda it: treadle.current().index, [0] * 40)
        assert job.result() == list(range(40))
    with pytest.raises(treadle.TreadleError, match=r"Dask worker tcp://\S+: no daemon answers"):
        treadle.dask.connect(hosts.client, address=f"unix:{folder}/none.sock")


@pytest.mark.parametrize("victim", ["daemon", "worker"])
def test_a_death_in_mid_shuffle_and_a_new_host_change_only_the_time(
    hosts, cluster, folder, gate, victim
):
    def gather(key, values):
        if key == 0 and not os.path.exists(marker):
            door.wait()
        return values

    door, marker = gate.door, folder / "killed"
    pairs = [(it % 500, it) for it in range(20_000)]
    job = cluster.map_reduce(pairs, emit, reduce=gather)
    visitor = gate.next()
    host = host_of_engine(hosts, visitor.pid)
    marker.touch()
    if victim == "daemon":
        psutil.Process(visitor.pid).parent().send_signal(signal.SIGKILL)
    else:
        hosts.add()
        hosts.kill(host.address)
    assert ends(visitor.pid)
    assert job.result() == sequential(pairs)

    everywhere = cluster.options(shares=3).map(door.wait, range(3))
    visitors = [gate.next() for _ in range(3)]
    assert {host_of_engine(hosts, it.pid).address for it in visitors} == set(hosts.workers)
    for visitor in visitors:
        visitor.release()
    assert everywhere.result() == [None] * 3


def test_a_host_that_arrives_takes_shares_and_what_it_held_is_made_again(
    hosts, cluster, folder, gate
):
    def square(item):
        if not os.path.exists(marker):
            door.wait()
        return item * item

    door, marker = gate.door, folder / "arrived"
    job = cluster.options(shares=12).map(square, range(12))
    visitors = [gate.next() for _ in range(3)]
    (newcomer,) = hosts.add()
    visitors.append(gate.next())
    assert host_of_engine(hosts, visitors[-1].pid) == newcomer
    marker.touch()
    for visitor in visitors:
        visitor.release()
    assert job.result() == [it * it for it in range(12)]
    assert hosts.client.has_what()[newcomer.address]
    hosts.kill(newcomer.address)
    assert job.result() == [it * it for it in range(12)]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [(MISSING, "has no Treadle"), ("__version__ = '0.0.1'", "has Treadle 0.0.1, and this client")],
    ids=["none", "another"],
)
def test_a_host_without_this_treadle_is_named(hosts, cluster, folder, source, complaint):
    with one_more(hosts, shadowed(folder, source)) as odd:
        with pytest.raises(treadle.TreadleError, match=f"{odd.address} {complaint}"):
            cluster.options(shares=4).map(time.sleep, [0.2] * 4).result()
        with pytest.raises(treadle.TreadleError, match=f"{odd.address} {complaint}"):
            treadle.dask.connect(hosts.client, workers=2)


def test_a_host_with_another_python_is_named(hosts, folder):
    pretence = (
        "import distributed.versions as it; real = it.get_package_info\n"
        "it.get_package_info = lambda names: real(names) | {'python': '3.9.1'}"
    )
    write_files(folder, {"sitecustomize.py": pretence})
    with (
        one_more(hosts, {"PYTHONPATH": str(folder)}) as odd,
        pytest.raises(treadle.TreadleError, match=f"{odd.address} runs on Python 3.9, and"),
    ):
        treadle.dask.connect(hosts.client, workers=2)


@pytest.mark.slow
def test_a_host_without_the_server_is_named(hosts, cluster):
    with (
        one_more(hosts, {"PATH": "/usr/bin:/bin"}) as odd,
        pytest.raises(treadle.TreadleError, match=f"{odd.address}: Treadle's server is not"),
    ):
        treadle.dask.connect(hosts.client, workers=2)


@pytest.mark.slow
def test_a_cluster_may_start_without_workers():
    with make_cluster(0) as empty:
        with pytest.raises(treadle.Unavailable, match="no worker has joined"):
            treadle.dask.connect(empty.client, timeout=0.2)
        empty.add()
        assert treadle.dask.connect(empty.client).submit(abs, -1).result() == 1
