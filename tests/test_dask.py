"""Jobs on a real Dask cluster of three hosts, against one daemon and the sequential loop."""

import collections
import contextlib
import csv
import dataclasses
import datetime
import enum
import gc
import gzip
import json
import math
import operator
import os
import random
import re
import signal
import sys
import time
import uuid
from decimal import Decimal
from fractions import Fraction

import distributed
import numpy
import psutil
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
import treadle.dask
from loadtest.bench.hosts import cluster as make_cluster
from tests.harness import PATIENCE, ROOT, ends, run, spin, write_files
from tests.test_docs import blocks
from treadle.dask import _shuffle

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")


@dataclasses.dataclass(frozen=True)
class Cell:
    name: str
    kind: type = int


class Caseless:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text.lower() == (other.text.lower() if type(other) is Caseless else other)

    def __hash__(self):
        return hash(self.text.lower())


def shadowed(folder, source):
    """The environment of a process in which `import treadle` runs that instead."""
    write_files(folder, {"treadle/__init__.py": source})
    return {"PYTHONPATH": str(folder)}


MISSING = "raise ModuleNotFoundError(\"No module named 'treadle'\")"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Its scheduler has no Treadle."""
    with make_cluster(3, shadowed(tmp_path_factory.mktemp("scheduler"), MISSING)) as hosts:
        yield hosts


@pytest.fixture
def cluster(hosts):
    with treadle.dask.connect(hosts.client, workers=2) as cluster:
        yield cluster


def emit(pair):
    return [pair]


def words(line):
    return [(word, 1) for word in line.split()]


def sequential(pairs, combine=None):
    groups = {}
    for key, value in pairs:
        if combine is None:
            groups.setdefault(key, []).append(value)
        else:
            groups[key] = combine(groups[key], value) if key in groups else value
    return groups


def exactly(result):
    """Tells 1 from 1.0 and True, and takes NaN for NaN."""
    return sorted(map(repr, result.items()))


def outcome(job):
    """All that a user sees of a job that may fail."""

    def shown(error):
        return type(error), str(error), getattr(error, "__notes__", None)

    try:
        result = job.result()
    except Exception as error:
        result = shown(error)
    else:
        result = [shown(it) if isinstance(it, Exception) else it for it in job]
        result = sorted(result) if job.status().kind == "map_reduce" else result
    errors = [(it.index, it.item, shown(it.exception)) for it in job.errors()]
    return job.status().state, result, errors


def until(condition):
    """Dask tells nobody when it forgets something."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline


def parcels(hosts):
    plugins = hosts.client.run(lambda dask_worker: [*dask_worker.plugins]).values()
    return [name for each in plugins for name in each if name.startswith("treadle-")]


@contextlib.contextmanager
def one_more(hosts, env):
    (worker,) = hosts.add(env=env)
    try:
        yield worker
    finally:
        hosts.kill(worker.address)


def host_of_engine(hosts, pid):
    family = {it.pid for it in psutil.Process(pid).parents()}
    return next(it for it in hosts.workers.values() if it.process.pid in family)


def test_importing_treadle_does_not_import_dask():
    script = "import sys, treadle; treadle.Client; print({'dask', 'distributed'} & {*sys.modules})"
    assert run(sys.executable, "-c", script).stdout == "set()\n"


def test_the_docs_code_runs(hosts, folder):
    write_files(folder, {"books/a.txt": "the cat sat\non the mat\n", "books/b.txt": "the dog\n"})
    (folder / "page").write_text("\n".join(blocks(ROOT / "docs/dask.md", "python")))
    env = {**os.environ, "DASK_SCHEDULER_ADDRESS": hosts.address}
    done = run(sys.executable, "page", cwd=folder, env=env)
    assert done.returncode == 0, done.stderr


def test_a_call_has_its_value_error_log_and_status(cluster):
    job = cluster.options(name="greeting", meta={"a": 1}).submit(lambda x: print("hi") or x, x=5)
    assert job.result() == 5
    assert job.logs() == "hi\n"
    status = job.status()
    assert (status.state, status.name, status.meta) == ("succeeded", "greeting", {"a": 1})
    assert (status.kind, status.done, status.total, status.attempts) == ("call", 1, 1, 1)
    assert status.submitted_at <= status.started_at <= status.finished_at
    assert not job.cancel()
    assert [each.result() for each in cluster.submit_many(abs, [-1, -2])] == [1, 2]
    with pytest.raises(ZeroDivisionError):
        cluster.submit(divmod, 1, 0).result()
    with pytest.raises(treadle.JobTimedOut):
        cluster.options(timeout=0.1).submit(time.sleep, 60).result()
    large = os.urandom(3 << 20)
    assert cluster.submit(lambda it: it[::-1], large).result() == large[::-1]


@pytest.mark.parametrize(
    "items",
    [range(500, -700, -3), [str(it) * 3 for it in range(5000)], ["a"], []],
    ids=["range", "list", "one", "none"],
)
def test_items_have_the_indexes_and_seeds_of_one_host(cluster, client, items):
    def draw(item):
        return item, treadle.current().index, treadle.current().random.random()

    expected = client.options(seed=7).map(draw, items).result()
    job = cluster.options(seed=7).map(draw, items if isinstance(items, range) else iter(items))
    assert job.result() == expected
    assert list(job) == expected
    assert (job.status().done, job.status().total) == (len(items), len(items))


def test_every_host_maps_and_merges_and_their_hash_seeds_differ(hosts, cluster):
    def where(_):
        return os.getpid(), hash("seed")

    job = cluster.map_reduce(
        range(600), lambda it: [(it % 50, where(it))], reduce=lambda key, at: (where(key), set(at))
    )
    merged, mapped = zip(*job.result().values(), strict=True)
    assert len({seed for each in mapped for _, seed in each}) == 3
    assert len({host_of_engine(hosts, pid) for pid, _ in merged}) > 1


NUMBERS = st.sampled_from([0, 1, True, 1.0, -0.0, 0.1, 1e16, -1e16, 2**62, -(2**70), math.nan])
KEYS = st.sampled_from([1, 1.0, True, Fraction(1), "a", None, ("a", 1), Point("a", 1.0), 0.5])


@settings(max_examples=12)
@given(st.lists(st.tuples(KEYS, NUMBERS), min_size=20, max_size=60), st.integers(2, 7))
def test_folds_equal_those_of_one_host(cluster, client, pairs, shares):
    # A float among integers past 64 bits is added in Python, and so rounded.
    summable = [pair for pair in pairs if pair[1] != -(2**70)]
    jobs = [
        [each.map_reduce(items, emit, combine=fold) for each in (view, client)]
        for view in [cluster.options(shares=shares)]
        for fold, items in ((operator.add, summable), (min, pairs), (max, pairs))
    ]
    for ours, theirs in jobs:
        assert exactly(ours.result()) == exactly(theirs.result())


def test_floats_are_summed_exactly(cluster):
    rng = random.Random(1)
    terms = [rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20) for _ in range(3000)]
    job = cluster.map_reduce(terms, lambda it: [("sum", it), ("big", 2**62)], combine=operator.add)
    assert job.result() == {"sum": math.fsum(terms), "big": 3000 * 2**62}


@pytest.mark.parametrize("combine", [None, operator.add, lambda a, b: a + b, max])
def test_values_keep_input_order(cluster, combine):
    pairs = [(random.Random(it).choice([1, Fraction(1), "a", 2.5]), f"{it},") for it in range(3000)]
    result = cluster.map_reduce(pairs, emit, combine=combine).result()
    assert exactly(result) == exactly(sequential(pairs, combine))


def test_general_keys_group_across_hosts_and_are_spread_over_them(cluster):
    noon, zone = datetime.datetime(2024, 5, 1, 12), datetime.timezone(datetime.timedelta(hours=2))
    deep = "end"
    for _ in range(20):
        deep = (deep,)
    alike = [
        [Fraction(3), 3, Decimal("3.0"), numpy.int8(3), 3 + 0j, numpy.float32(3)],
        [0.25, Fraction(1, 4), Decimal("0.25")],
        [Decimal("0.1"), Fraction(1, 10)],
        [Point("a", 1), ("a", True), ("a", Fraction(1))],
        [numpy.str_("text"), "text"],
        [frozenset(["a", "b", 1]), frozenset([1.0, "b", "a"])],
        [noon.replace(tzinfo=zone), noon.replace(hour=10, tzinfo=datetime.UTC)],
        *([key] for key in (noon, noon.date(), Colour.RED, Colour.GREEN, str, uuid.UUID(int=9))),
        *([Cell(f"cell {it}")] for it in range(20)),
        [deep],
        [(None, frozenset([Cell("inner")]))],
    ]
    keys = [each[turn % len(each)] for turn in range(12) for each in alike]
    pairs = list(zip(keys, range(len(keys)), strict=True))
    job = cluster.options(shares=12).map_reduce(pairs, emit)
    ours, theirs = (
        {key: (type(key), values) for key, values in each.items()}
        for each in (job.result(), sequential(pairs))
    )
    assert ours == theirs
    assert job.status().warning is None

    nans = [math.nan, Decimal("nan"), numpy.float32("nan")]
    job = cluster.map_reduce(nans, lambda key: [(key, 1)], combine=operator.add)
    assert exactly(job.result()) == ["(nan, 3)"]


def test_keys_with_their_own_equality_are_merged_on_one_host(cluster):
    pairs = [(f"word{it}", it) for it in range(40)] + [
        (Caseless(f"WORD{it}"), 0) for it in range(50)
    ]
    with pytest.warns(RuntimeWarning, match="Caseless, which has its own __eq__"):
        assert cluster.map_reduce(pairs, emit).result() == sequential(pairs)


def test_a_shuffle_that_spills_on_both_sides_keeps_order(hosts):
    def spread(item):
        return [("hot", str(item) * 40), (item % 5000, item), (Fraction(item % 7), -item)]

    items = range(60_000)
    with treadle.dask.connect(hosts.client, workers=2, table_memory="1M") as cluster:
        job = cluster.map_reduce(items, spread, reduce=lambda _, it: (type(it).__name__, list(it)))
        result = job.result()
    assert result["hot"][0] == "SpilledValues"
    expected = sequential(pair for item in items for pair in spread(item))
    assert exactly({key: values for key, (_, values) in result.items()}) == exactly(expected)


def test_many_merges_are_reached_in_stages(cluster, monkeypatch):
    monkeypatch.setattr(_shuffle, "FAN", 2)
    monkeypatch.setattr("treadle.dask._driver._MERGE_BYTES", 1000)
    pairs = [(it % 300, it) for it in range(1500)]
    job = cluster.options(shares=5).map_reduce(pairs, emit)
    assert job.result() == sequential(pairs)
    assert len(job._driver.record.parts) > 4


@given(st.integers(1, 40), st.lists(st.integers(0, 1000), max_size=300), st.integers(1, 300))
def test_each_piece_reaches_one_merge(shares, sizes, count):
    def add(method, inputs, *args):
        return getattr(_shuffle, method)(*args, *inputs)

    sources = [{at: [it] for at, size in enumerate(sizes) if size} for it in range(shares)]
    merges = _shuffle.balance(sizes, count)
    merged = [_shuffle.pool(*it) for it in _shuffle.route(sources, merges, add, "pick")]
    assert len(merges) <= count
    assert all(merged)
    assert [pair for each in merged for pair in sorted(each.items())] == [
        (at, list(range(shares))) for at, size in enumerate(sizes) if size
    ]


def test_the_shuffles_graph_is_not_quadratic():
    tasks = []
    _shuffle.route(range(2000), _shuffle.balance([1] * 8000, 1000), lambda *it: tasks.append(it))
    assert len(tasks) < 2000 * 1000 / 50


def write_tables(folder):
    rng = random.Random(2)
    notes = ["plain", "two\nlines", '"\n,"\r\n' * 9, "é", ""]
    rows = [{"id": str(it), "note": rng.choice(notes)} for it in range(300)]
    with open(folder / "a.csv", "w", newline="", encoding="utf-8-sig") as file:
        file.write("a title\n" * 20)
        writer = csv.DictWriter(file, ["id", "note"])
        writer.writeheader()
        writer.writerows(rows)
        file.write("one,too,many\n301,last")
    lines = "".join(f"line {it}" + rng.choice(["\n", "\r\n", "\r", "\n\n"]) for it in range(400))
    write_files(
        folder,
        {
            "text/a": lines.encode() + b"\xff\n" + b"long" * 2000,
            "text/b": b"",
            "text/c.gz": gzip.compress(lines.encode()),
            "text/d": b"\xef\xbb\xbfmarked\n" + lines.encode(),
            "wide.txt": lines.encode("utf-16"),
            "a.jsonl": ("\n\n".join(map(json.dumps, rows)) + "\n[]\n").encode(),
        },
    )
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "a.pq", row_group_size=35)


@pytest.mark.parametrize(
    ("source", "path", "options"),
    [
        (treadle.lines, "text", {}),
        (treadle.lines, "wide.txt", {"encoding": "utf-16"}),
        (treadle.csv, "a.csv", {"skip_rows": 20, "types": {"id": int}}),
        (treadle.jsonl, "a.jsonl", {}),
        (treadle.parquet, "a.pq", {}),
    ],
)
def test_files_give_the_items_lines_and_errors_of_one_host(
    cluster, client, folder, source, path, options
):
    def numbered(item):
        return treadle.current().index, item

    write_tables(folder)
    files = source(folder / path, with_source=True, **options)
    expected = outcome(client.options(on_error="skip").map(numbered, files))
    assert len(expected[1]) >= 300
    for shares in (2, 23):
        job = cluster.options(on_error="skip", shares=shares).map(numbered, files)
        assert outcome(job) == expected


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(st.sampled_from(["a,b", '"', ",", "\n", "\r\n", "\r", "x"])), st.integers(2, 12))
def test_any_csv_text_may_be_cut_anywhere(cluster, client, folder, pieces, shares):
    (folder / "a.csv").write_bytes(("p,q\n" + "1,2\n" * 50 + "".join(pieces * 8)).encode())
    files = treadle.csv(folder / "a.csv", with_source=True)
    expected = outcome(client.options(on_error="skip").map(tuple, files))
    assert outcome(cluster.options(on_error="skip", shares=shares).map(tuple, files)) == expected


def test_a_tables_folders_give_columns_in_every_share(cluster, folder):
    table = "n\n" + "1\n" * 100
    write_files(folder, {"lr=1/t/city=Oslo/a.csv": table, "lr=1/t/_temporary/a.csv": table})
    job = cluster.options(shares=3).map(dict, treadle.csv(folder / "lr=1/t"))
    assert job.result() == [{"n": "1", "city": "Oslo"}] * 100


def test_a_row_of_totals_is_found_in_any_share(cluster, folder):
    (path := folder / "a.csv").write_text("name,n\n" + "a,1\n" * 10 + "Total,10\n" + ",\n" * 20)
    view = cluster.options(shares=7)
    assert view.map(len, treadle.csv(path, totals="skip")).result() == [2] * 10
    with pytest.raises(ValueError, match="looks like the totals"):
        view.map(len, treadle.csv(path)).result()


def test_a_fault_of_a_whole_file_names_its_line(cluster, folder):
    (folder / "a.csv").write_text("p,q\n" + "1,2\n" * 500 + '3,"open\n' + "1,2\n" * 500)
    with pytest.raises(ValueError, match=r"a\.csv, line 502: a quote is not closed"):
        cluster.options(shares=5).map(len, treadle.csv(folder / "a.csv")).result()


def test_a_file_that_changes_or_that_a_host_lacks_fails_the_job(cluster, folder, gate):
    path, door = folder / "a.txt", gate.door
    path.write_text("a\nb\n")
    held = [cluster.submit(door.wait) for _ in range(3)]
    visitors = [gate.next() for _ in held]
    (folder / "gone.txt").write_text("a\n")
    changed, gone = (cluster.map(len, treadle.lines(it)) for it in (path, folder / "gone.txt"))
    path.write_text("c\nd\ne\n")
    (folder / "gone.txt").unlink()
    for visitor in visitors:
        visitor.release()
    with pytest.raises(OSError, match=r"a\.txt has changed since the job was submitted"):
        changed.result()
    with pytest.raises(FileNotFoundError, match=r"Dask worker tcp://\S+ has no file .*gone\.txt"):
        gone.result()


def fragile(item):
    if item in (41, 77, 78):
        raise KeyError(item)
    return [(item % 3, item)]


@pytest.mark.parametrize(
    "start",
    [
        lambda it: it.map(fragile, range(70)),
        lambda it: it.options(on_error="skip").map(fragile, list(range(100))),
        lambda it: it.options(on_error="return").map(fragile, range(100)),
        lambda it: it.options(on_error="skip", max_errors=3).map_reduce(range(100), fragile),
        lambda it: it.map_reduce(range(50), lambda item: [([] if item == 45 else 1, 1)]),
        lambda it: it.map_reduce([(1, 1), (1, 0)], emit, combine=operator.floordiv),
        lambda it: it.map_reduce([(1, 1)], emit, reduce=lambda key, values: values[1]),
        lambda it: it.options(retries=1, retry_on=ZeroDivisionError).map(
            lambda _: 1 / (treadle.current().attempt - 1), range(4)
        ),
    ],
)
def test_errors_are_those_of_one_host(cluster, client, start):
    assert outcome(start(cluster)) == outcome(start(client))


def test_max_errors_counts_over_all_hosts(cluster):
    job = cluster.options(on_error="skip", max_errors=1, shares=3).map(fragile, [41, 1, 77])
    with pytest.raises(KeyError):
        job.result()
    assert sorted(error.index for error in job.errors()) == [0, 2]
    assert job.status().failed_items == 1


def test_an_item_that_crashes_its_engine_is_named(cluster):
    job = cluster.options(shares=3).map(lambda it: it == 25 and os.abort(), range(30))
    with pytest.raises(treadle.WorkerCrashed, match=r"\(item 25\)"):
        job.result()


def test_a_map_streams_and_shows_progress_while_it_runs(cluster, gate, capfd):
    door = gate.door
    job = cluster.options(shares=3).map(
        lambda it: door.wait() or 1 / 0 if it == 29 else it, range(30)
    )
    values = iter(job)
    assert [next(values) for _ in range(20)] == list(range(20))
    visitor = gate.next()
    with pytest.raises(TimeoutError):
        job.result(timeout=0.05, progress=True)
    status = job.status()
    assert (status.state, status.total) == ("running", 30)
    assert 20 <= status.done < 30
    assert re.search(r"2\d/30", capfd.readouterr().err)
    visitor.release()
    rest = []
    with pytest.raises(ZeroDivisionError):
        rest.extend(values)
    assert rest == list(range(20, 29))
    assert dict(job.finished()) == {it: it for it in range(29)}


def test_progress_comes_from_inside_a_share(cluster, gate):
    door = gate.door
    job = cluster.options(shares=1).map(lambda it: it == 99 and door.wait(), range(100))
    visitor = gate.next()
    statuses = job._driver.record.watch(time.monotonic() + PATIENCE)
    assert any(status.done > 0 for status in statuses)
    visitor.release()
    assert job.result()[-1] is None


def test_cancelling_stops_every_host(cluster, gate):
    door = gate.door
    job = cluster.options(shares=3).map_reduce(range(3), lambda _: door.ring() or spin())
    assert len({gate.next().pid for _ in range(3)}) == 3
    assert job.cancel()
    with pytest.raises(treadle.JobCancelled):
        job.result()
    everywhere = cluster.options(shares=3).map(door.wait, range(6))
    for visitor in [gate.next() for _ in range(6)]:
        visitor.release()
    assert everywhere.result() == [None] * 6


def test_jobs_end_with_their_dask_client(hosts, gate):
    def spin_until_stopped():
        try:
            door.ring()
            spin()
        finally:
            door.ring("stopped")

    door = gate.door
    with distributed.Client(hosts.address, set_as_default=False) as dask:
        job = treadle.dask.connect(dask, workers=2).submit(spin_until_stopped)
        gate.next()
    assert gate.next().note == "stopped"
    with pytest.raises(treadle.TreadleError, match="Dask"):
        job.result()


def test_results_go_to_files_and_to_further_jobs(cluster, folder):
    (folder / "a.txt").write_text("a b a\nc a b\n" * 50)
    view = cluster.options(output=folder / "counts.jsonl")
    counts = view.map_reduce(treadle.lines(folder / "a.txt"), words, combine=operator.add)
    labels = cluster.map("{0[0]}{0[1]}".format, counts)
    lengths = cluster.map_reduce(labels, lambda it: [(len(it), 1)], combine=operator.add)
    assert lengths.result() == {4: 2, 3: 1}
    assert sorted(labels) == ["a150", "b100", "c50"]
    rows = map(json.loads, counts.result().read_text().splitlines())
    assert {row["key"]: row["value"] for row in rows} == {"a": 150, "b": 100, "c": 50}
    assert counts.top(1) == [("a", 150)]
    with pytest.raises(treadle.TreadleError, match=r"its source, job \w+, has not succeeded: Key"):
        cluster.map(len, cluster.map(fragile, [41])).result()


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


def test_shares_start_in_input_order(cluster, gate):
    job = cluster.options(shares=24).map(gate.door.wait, range(24))
    assert max(gate.next().note for _ in range(3)) < 12
    job.cancel()
    assert job.status().done == len(list(job.finished()))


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


def test_one_trace_shows_all_hosts_workers(hosts, cluster, folder, gate):
    job = cluster.options(name="napping", shares=3).map(gate.door.wait, range(6))
    for visitor in [gate.next() for _ in range(6)]:
        visitor.release()
    job.result()
    events = json.loads(cluster.trace(folder / "trace.json").read_text())["traceEvents"]
    names = {it["pid"]: it["args"]["name"] for it in events if it["name"] == "process_name"}
    busy = {(names[it["pid"]], it["tid"]) for it in events if it["args"].get("job") == "napping"}
    assert collections.Counter(host for host, _ in busy) == dict.fromkeys(hosts.workers, 2)


@pytest.mark.parametrize("option", [{"durable": True}, {"queue": "mine"}, {"request_id": "once"}])
def test_an_option_that_cannot_hold_is_refused_by_name(cluster, option):
    with pytest.raises(ValueError, match=f"refuses {min(option)}="):
        cluster.options(**option)


def test_other_refusals_name_their_cause(hosts, cluster, client):
    with pytest.raises(ValueError, match="refuses timeout for a map"):
        cluster.options(timeout=1).map(abs, [1])
    with pytest.raises(ValueError, match="a call has one value"):
        cluster.map(abs, cluster.submit(list, [1, 2]))
    with pytest.raises(ValueError, match="is for maps"):
        cluster.options(on_error="return").map_reduce([], emit)
    with pytest.raises(AttributeError, match="refuses executor"):
        cluster.executor()
    with pytest.raises(ValueError, match="refuses data_dir"):
        treadle.dask.connect(hosts.client, data_dir="kept")
    with pytest.raises(TypeError, match="registered name 'double'"):
        cluster.submit("double", 1)
    with pytest.raises(treadle.JobNotFound, match="not submitted to this cluster"):
        cluster.map(abs, client.map(abs, [1]))
    with pytest.raises(treadle.TreadleError, match=r"has no retry\(\)"):
        cluster.options(durable=False).submit(abs, 1).retry()
    with pytest.raises(TypeError, match=r"needs a distributed\.Client, not str"):
        treadle.dask.connect(hosts.address)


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


def test_leaving_waits_for_the_jobs_and_writes_their_output(hosts, folder):
    with treadle.dask.connect(hosts.client, workers=2) as cluster:
        cluster.options(output=folder / "a.jsonl").map(abs, [-1, -2])
        cluster.submit(lambda: time.sleep(0.2) or (folder / "b").write_text("done"))
    assert (folder / "a.jsonl").read_text() == '{"value":1}\n{"value":2}\n'
    assert (folder / "b").read_text() == "done"


def test_closing_warns_of_what_it_drops(cluster, folder):
    cluster.options(output=folder / "a.jsonl").map(time.sleep, [3600])
    with pytest.warns(RuntimeWarning) as caught:
        cluster.close()
    jobs, output = (str(each.message) for each in caught)
    assert "dropped 1 unfinished" in jobs
    assert f"without writing {folder}/a.jsonl" in output


def test_a_submit_many_that_fails_gives_the_jobs_so_far(cluster):
    with pytest.raises(ZeroDivisionError) as caught:
        cluster.submit_many(abs, (-6 // n for n in (1, 2, 0)))
    assert [job.result() for job in caught.value.submitted] == [6, 3]
