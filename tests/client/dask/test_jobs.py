"""Calls and maps on a cluster behave as they do on one daemon."""

import collections
import json
import operator
import os
import re
import time

import distributed
import pytest

import treadle
import treadle.dask
from tests.client.dask.clusters import emit, outcome
from tests.harness import PATIENCE, spin


def words(line):
    return [(word, 1) for word in line.split()]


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
    statuses = job._handle.record.watch(time.monotonic() + PATIENCE)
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


def test_shares_start_in_input_order(cluster, gate):
    job = cluster.options(shares=24).map(gate.door.wait, range(24))
    assert max(gate.next().note for _ in range(3)) < 12
    job.cancel()
    assert job.status().done == len(list(job.finished()))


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
