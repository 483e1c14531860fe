"""Usage: python -m loadtest.bench [NAME...]"""

import sys

from . import (
    calls,
    cluster,
    dashboard,
    data,
    durable,
    lane,
    launch,
    loads,
    mapreduce,
    ordinary,
    projects,
    recording,
    sdk,
    sharing,
    soak,
)
from .coroutines.compare import coroutines
from .routines.compare import routines

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        ordinary.eight_jobs,
        ordinary.more_jobs,
        ordinary.held_out,
        ordinary.mappers_alone,
        ordinary.many_workers,
        ordinary.serial_share,
        ordinary.tenfold,
        mapreduce.word_count,
        mapreduce.word_pairs,
        mapreduce.scaling,
        cluster.cluster_count,
        cluster.cluster_pairs,
        cluster.cluster_scaling,
        cluster.cluster_costs,
        sharing.shared_reads,
        sharing.collections,
        data.pairs_to_file,
        data.csv_sum,
        data.gzipped_logs,
        data.many_keys,
        calls.tiny_map,
        calls.durable_jobs,
        durable.one_by_one,
        durable.round_trip,
        durable.take_results,
        durable.large_store,
        calls.long_queue,
        calls.crashes,
        calls.cpu_bound,
        calls.engine_host,
        lane.lane,
        routines,
        coroutines,
        sdk.shared_array,
        sdk.vast_map,
        sdk.seeds,
        projects.new_bundle,
        projects.bundle_size,
        projects.runtime_map,
        launch.launch,
        dashboard.dashboard,
        loads.gil,
        loads.many_clients,
        recording.recording,
        soak.soak,
    )
}
ONLY_BY_NAME = {"soak"}

if __name__ == "__main__":
    names = sys.argv[1:] or [name for name in BENCHMARKS if name not in ONLY_BY_NAME]
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"no benchmark is named {min(unknown)}; there are {', '.join(BENCHMARKS)}")
    for name in names:
        BENCHMARKS[name]()
