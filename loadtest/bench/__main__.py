"""Runs the benchmarks, and saves their figures for `make bench-docs`.

Usage: python -m loadtest.bench [NAME...]

With names, it adds to the figures that were saved for the same code on the same machine.
"""

import subprocess
import sys
from collections.abc import Callable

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
    own_python,
    projects,
    recording,
    sdk,
    sharing,
    soak,
)
from .coroutines.compare import coroutines
from .figures import Rows, to_markdown
from .results import Results
from .routines.compare import routines

BENCHMARKS: dict[str, Callable[[], Rows]] = {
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
        own_python.own_python,
        launch.launch,
        dashboard.dashboard,
        loads.gil,
        loads.many_clients,
        recording.recording,
        soak.soak,
    )
}
COMMAND = [sys.executable, "-m", "loadtest.bench"]


def _run(name: str) -> None:
    results = Results.resume()
    results.rows.pop(name, None)
    try:
        results.rows[name] = list(BENCHMARKS[name]())
        print(f"\n{to_markdown(results.rows[name])}", flush=True)
    finally:
        results.save()


def _passes_in_new_process(name: str) -> bool:
    """There, the memory that other benchmarks have left neither slows it nor counts as its own."""
    return subprocess.run([*COMMAND, name]).returncode == 0


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"no benchmark is named {min(unknown)}; there are {', '.join(BENCHMARKS)}")
    if not names:
        Results({}, {}).save()
    if len(names) == 1:
        _run(names[0])
    elif failed := [name for name in names or BENCHMARKS if not _passes_in_new_process(name)]:
        sys.exit(f"these benchmarks failed: {' '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
