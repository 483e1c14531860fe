"""MapReduce on a Dask cluster: against dask.bag on that cluster, and one daemon on its cores."""

import contextlib
import functools
import operator
import os
import time
from collections.abc import Iterator
from typing import Any

import treadle
from loadtest import workloads

from . import peers
from .figures import Rows, duration, measured, ratio
from .harness import WORKERS, race, timed
from .mapreduce import LINES, corpus_file

HOSTS = 3


@contextlib.contextmanager
def _connected() -> Iterator[tuple[Any, treadle.dask.Cluster]]:
    import treadle.dask

    from . import hosts

    with hosts.cluster(HOSTS) as made, treadle.dask.connect(made.client) as cluster:
        print(f"\n{HOSTS} hosts, {'in namespaces' if made.has_namespaces else 'on loopback'}")
        yield made.client, cluster


def _count(client: Any, mapper: workloads.Mapper, path: str) -> Any:
    return client.map_reduce(treadle.lines(path), mapper, combine=operator.add).result()


def _read_bag(path: str) -> Any:
    """A partition for each host. Left to itself, it would make one of the whole file."""
    import dask.bag

    return dask.bag.read_text(path, blocksize=-(-os.path.getsize(path) // HOSTS))


def _add_value(total: int, pair: tuple[Any, int]) -> int:
    return total + pair[1]


def _foldby(dask: Any, mapper: workloads.Mapper, path: str) -> Any:
    pairs = _read_bag(path).map(mapper).flatten()
    counts = pairs.foldby(operator.itemgetter(0), _add_value, 0, operator.add, 0)
    # Dask would serialize a bare list of pairs one by one.
    (whole,) = counts.map_partitions(lambda pairs: [dict(pairs)]).compute(scheduler=dask)
    return whole


def _merge(parts: Iterator[peers.Counts]) -> list[peers.Counts]:
    return [peers.merged(iter(parts))]


def _by_hand(dask: Any, mapper: workloads.Mapper, path: str) -> Any:
    """Each partition is folded in one loop, and the client merges the dicts."""
    fold = functools.partial(workloads.fold, mapper)
    parts = _read_bag(path).map_partitions(lambda lines: [fold(lines)])
    return peers.merged(iter(parts.compute(scheduler=dask)))


def _against_peers(title: str, mapper: workloads.Mapper, rounds: int) -> Rows:
    with corpus_file(LINES) as path, _connected() as (dask, cluster), treadle.local(WORKERS) as one:
        rivals = {
            "Treadle on the cluster": (_count, cluster),
            "`dask.bag` with `foldby`": (_foldby, dask),
            "`dask.bag`, with each partition folded by hand": (_by_hand, dask),
            "Treadle on one daemon": (_count, one),
        }
        runs = {
            name: timed(functools.partial(run, on, mapper, path), peers.fingerprint)
            for name, (run, on) in rivals.items()
        }
        medians = race(f"{title}, {LINES:,} lines", runs, rounds)
    for name, seconds in medians.items():
        yield {"Run by": name, title: duration(seconds)}


def cluster_count() -> Rows:
    return _against_peers("Word count", workloads.emit_words, rounds=7)


def cluster_pairs() -> Rows:
    return _against_peers("Word pairs", workloads.emit_pairs, rounds=5)


def cluster_scaling() -> Rows:
    with (
        corpus_file(LINES) as small,
        corpus_file(10 * LINES) as large,
        _connected() as (_, cluster),
    ):
        runs = {}
        for lines, path in ((LINES, small), (10 * LINES, large)):
            count = functools.partial(_count, cluster, workloads.emit_words, path)
            if count() != peers.counter(workloads.emit_words, path):
                raise SystemExit("Treadle's count is wrong")
            runs[f"{lines:,} lines"] = timed(count, lambda _: None)
        once, tenfold = race("Word count at ten times the lines", runs, rounds=5).values()
    yield {
        "Run by": "The cluster's time for ten times the lines",
        "Word count": ratio(tenfold / once),
    }


def _tasks_for(hosts: int) -> int:
    """Of a MapReduce over files, with two shares and one merge for each host."""
    from treadle._backends.cluster import shuffle

    shares, routing = 2 * hosts, []
    merges = shuffle.balance([1] * hosts, hosts)
    shuffle.route(range(shares), merges, lambda *task: routing.append(task))
    return 3 * shares + len(routing) + 2 * hosts


def cluster_costs() -> Rows:
    """What the model in docs/benchmarks.md is made from."""

    def scheduler_work(dask_scheduler: Any) -> tuple[float, int]:
        kinds = dask_scheduler.task_prefixes.values()
        return time.process_time(), sum(each.state_counts["memory"] for each in kinds)

    def sent(dask_worker: Any) -> int:
        return int(dask_worker.transfer_outgoing_bytes_total)

    def spread(item: int) -> list[tuple[int, int]]:
        return [(key, 1) for key in range(100)]

    with corpus_file(LINES) as path, _connected() as (dask, cluster):

        def in_shares(shares: int) -> Any:
            view = cluster.options(shares=shares)
            return view.map_reduce(range(1000), spread, combine=operator.add).result()

        runs = {f"{it} shares": timed(functools.partial(in_shares, it)) for it in (6, 206)}
        before = dask.run_on_scheduler(scheduler_work)
        few, many = race("A MapReduce with next to no work", runs, rounds=5).values()
        after = dask.run_on_scheduler(scheduler_work)
        seconds, tasks = after[0] - before[0], after[1] - before[1]
        share = duration((many - few) / 200 * WORKERS)
        yield measured("A core's time for a share and its tasks, before any work", share)
        yield measured("The scheduler's time for a Dask task", duration(seconds / tasks))

        earlier = sum(dask.run(sent).values())
        job = cluster.map_reduce(treadle.lines(path), workloads.emit_pairs, combine=operator.add)
        keys = sum(1 for _ in job)
        moved = sum(dask.run(sent).values()) - earlier
        yield measured("Bytes sent for each distinct key of word pairs", f"{moved / keys:.0f}")
    for hosts in 10, 100, 1000:
        count = _tasks_for(hosts)
        total = f"{count * seconds / tasks:.1f} s"
        yield {"Hosts": f"{hosts:,}", "Dask tasks": f"{count:,}", "The scheduler's time": total}
