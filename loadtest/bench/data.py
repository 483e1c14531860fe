"""MapReduce from files to files, and past the memory limit."""

import contextlib
import csv
import functools
import operator
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import treadle
from loadtest import workloads

from . import peers, processes, tables
from .figures import Rows, compared, duration, headline, measured, megabytes, ratio
from .harness import WORKERS, Contender, race, timed
from .mapreduce import LINES, corpus_file, free_threaded

_PAIRS_TO_FILE = f"""
import operator, sys, treadle
from loadtest import workloads
with treadle.local({WORKERS}) as client:
    view, lines = client.options(output=sys.argv[2]), treadle.lines(sys.argv[1])
    view.map_reduce(lines, workloads.emit_pairs, combine=operator.add).result()
"""


def _sum(client: treadle.Client, source: Any, mapper: Callable[[Any], Any]) -> Any:
    return client.map_reduce(source, mapper, combine=operator.add).result()


def pairs_to_file() -> Rows:
    with corpus_file(LINES) as path:
        out = f"{path}.csv"

        def written(*_: object) -> object:
            with open(out, newline="") as file:
                rows = {(a, b): int(n) for a, b, n in csv.reader(file) if n != "value"}
            os.unlink(out)
            return peers.fingerprint(rows)

        with (
            treadle.local(WORKERS) as client,
            free_threaded(client) as threaded,
            peers.serving(sys.executable) as ordinary,
        ):
            python = client.submit(lambda: sys.executable).result()
            rivals = {
                "Sequential loop, 3.14": (ordinary, sys.executable, "sequential"),
                "ProcessPoolExecutor, 3.14": (ordinary, sys.executable, "processes"),
                "ProcessPoolExecutor, 3.14t": (threaded, python, "processes"),
                "ThreadPoolExecutor, 3.14t": (threaded, python, "threads"),
            }

            def rival(name: str) -> Contender:
                run, _, peer = rivals[name]
                return lambda: (run(peer, "emit_pairs", path, out)[0], written())

            view, source = client.options(output=out), treadle.lines(path)
            ours = timed(lambda: _sum(view, source, workloads.emit_pairs), written)
            contenders = {"Treadle": ours, **{name: rival(name) for name in rivals}}
            medians = race(f"Word pairs from {LINES:,} lines to a CSV file", contenders, rounds=5)
        best = min(rivals, key=medians.__getitem__)
        work = "Word pairs, from a file to a CSV file"
        yield from compared(work, medians["Treadle"], {best: medians[best]})

        our_peak = processes.peak_of([sys.executable, "-c", _PAIRS_TO_FILE, path, out])
        _, python, peer = rivals[best]
        peak = processes.peak_of([python, "-m", peers.__name__, peer, "emit_pairs", path, out])
    yield measured("Word pairs: the peak memory of all Treadle's processes", megabytes(our_peak))
    yield measured("Word pairs: the same for the tool it is compared with", megabytes(peak))


def csv_sum(rows: int = 5_000_000) -> Rows:
    import dask.bag
    import duckdb

    with (
        tempfile.TemporaryDirectory() as folder,
        treadle.local(WORKERS) as client,
        ProcessPoolExecutor(WORKERS) as pool,
        duckdb.connect(config={"threads": WORKERS}) as database,
    ):
        tables.write_sales(file := Path(folder, "sales.csv"), rows)
        path, mapper = str(file), tables.quantity_by_product

        def pooled(fold: Callable[[str, int, int], peers.Counts]) -> peers.Counts:
            parts = [pool.submit(fold, path, *each) for each in peers.ranges(path)]
            return peers.merged(part.result() for part in parts)

        def bag() -> peers.Counts:
            pairs = dask.bag.read_text(path, blocksize="16MiB").map_partitions(tables.pairs_in)
            sums = pairs.foldby(operator.itemgetter(0), tables.add_value, 0, operator.add, 0)
            return dict(sums.compute(scheduler="processes", pool=pool, chunksize=1))

        query = "SELECT product, sum(quantity) FROM read_csv(?) GROUP BY product"
        few = treadle.csv(path, columns=["product", "quantity"])
        runs: dict[str, Callable[[], Any]] = {
            "Treadle": lambda: _sum(client, treadle.csv(path), mapper),
            "ProcessPoolExecutor and csv": lambda: pooled(tables.fold_sales),
            "dask.bag and foldby": bag,
            "(Treadle, with columns=)": lambda: _sum(client, few, mapper),
            "(the pool, with no mapper and no dicts)": lambda: pooled(tables.fold_sales_inline),
            "(DuckDB, with no Python)": lambda: dict(database.execute(query, [path]).fetchall()),
        }
        title = f"Group-and-sum of {rows:,} rows, {file.stat().st_size / 1e6:.0f} MB"
        medians = race(title, {name: timed(run) for name, run in runs.items()}, rounds=5)
    ours, by_pool, by_dask, ours_of_few, inline, by_duckdb = medians.values()
    others = {"The pool and `csv`": by_pool, "`dask.bag` and `foldby`": by_dask}
    yield from compared(f"Group-and-sum of {rows:,} CSV rows", ours, others)
    others = {"The pool, with no mapper and no dicts": inline, "DuckDB, with no Python": by_duckdb}
    yield from compared("The same with `columns=`", ours_of_few, others)
    yield headline("Group-and-sum of a CSV file", "A hand-written process pool", by_pool / ours)


def gzipped_logs(lines: int = 2_400_000) -> Rows:
    for files in (8, 1):
        with (
            tempfile.TemporaryDirectory() as name,
            treadle.local(WORKERS) as client,
            ProcessPoolExecutor(WORKERS) as pool,
        ):
            for number in range(files):
                tables.write_log(Path(name, f"{number}.gz"), lines // files, seed=number)
            runs = {
                "Treadle": functools.partial(
                    _sum, client, treadle.lines(name), tables.bytes_by_page
                ),
                "ProcessPoolExecutor, a file each": functools.partial(
                    tables.logs_in_pool, pool, Path(name)
                ),
            }
            title = f"{lines:,} lines of log in {files} gzipped {'file' if files == 1 else 'files'}"
            ours, theirs = race(title, {it: timed(run) for it, run in runs.items()}, 5).values()
        yield from compared(title, ours, {"The pool, with a file for each task": theirs})


def many_keys(keys: int = 30_000_000) -> Rows:
    peaks: dict[object, int] = {}

    def run(limit: str | None) -> tuple[float, Any]:
        with treadle.local(WORKERS, memory_limit=limit) as client:
            engine = processes.engine(client)
            began = time.perf_counter()
            job = client.map_reduce(range(keys // 1000), tables.thousand_keys, combine=operator.add)
            # An engine that has grown is retired with its job, so it must be read while that runs.
            while job.status().state in ("queued", "running"):
                with contextlib.suppress(OSError, StopIteration):
                    peak = processes.memory(engine, "VmHWM") - processes.memory(engine, "RssFile")
                    peaks[limit] = max(peak, peaks.get(limit, 0))
                time.sleep(0.02)
            seconds = time.perf_counter() - began
            values = job.to_arrow()["value"].to_numpy()
            if (len(values), values.sum(), job.status().attempts) != (
                keys,
                keys * (keys - 1) // 2,
                1,
            ):
                raise SystemExit("the result is wrong, or the job was restarted")
            return seconds, None

    contenders = {
        "--memory-limit 512M": functools.partial(run, "512M"),
        "no limit": functools.partial(run, None),
    }
    limited, free = race(f"{keys:,} distinct keys, until all are stored", contenders, 5).values()
    yield measured("Many keys: the time under `--memory-limit 512M`", duration(limited))
    yield measured("Many keys: that time, against the time with no limit", ratio(limited / free))
    both = ", ".join(f"{peaks[limit] >> 20:,} MiB" for limit in ("512M", None))
    yield measured("Many keys: the engine's peak, with and without the limit", both)
