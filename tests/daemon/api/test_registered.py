"""Functions by name, with JSON, and a daemon that takes nothing else."""

import json
import pickle
import queue

import pytest

import treadle
from tests.harness import PATIENCE, run, write_files
from treadle._rpc.grpc_transport import GrpcTransport
from treadle.v1 import service_pb2

TASKS = """
    import treadle

    @treadle.task
    def echo(*args, **kwargs): return [args, kwargs]
    @treadle.task(name="math.inverse")
    def inverse(x): return 1 / x
    @treadle.task
    def pairs(line): return [((word, len(word)), 1) for word in line.split()]
    @treadle.task
    def count(key, values): return len(values)
    @treadle.task
    def unfit(): return {1}
    @treadle.task
    def nested(): return treadle.current().client.submit("math.inverse", 4).result()
    def unmarked(): pass
"""


@pytest.fixture
def offering(start, folder):
    write_files(folder, {"offered.py": TASKS})
    return lambda *flags: start("--register=offered", *flags, env={"PYTHONPATH": str(folder)})


@pytest.fixture
def only(offering):
    with offering("--registered-only").connect() as client:
        yield client


def test_calls_maps_and_map_reduce_and_nothing_is_unpickled(only, folder, monkeypatch):
    monkeypatch.setattr(pickle, "loads", None)
    assert only.submit("echo", 1, "é\0", big=10**30).result() == [[1, "é\0"], {"big": 10**30}]
    assert [job.result() for job in only.submit_many("math.inverse", [2, 4])] == [0.5, 0.25]
    assert only.map("math.inverse", range(1, 40_000)).result() == [1 / n for n in range(1, 40_000)]
    assert only.map("echo", ["x" * 100_000] * 3).result() == [[["x" * 100_000], {}]] * 3
    write_files(folder, {"text": "a bb\na\n"})
    for fold in ({"combine": "add"}, {"reduce": "count"}):
        job = only.map_reduce(treadle.lines(folder / "text"), "pairs", **fold)
        assert job.result() == {("a", 1): 2, ("bb", 2): 1}
    assert only.submit("nested").result() == 0.25

    job = only.options(on_error="return").map("math.inverse", [1, 0])
    assert job.result()[1].type_name == "ZeroDivisionError"
    assert [(error.index, error.item) for error in job.errors()] == [(1, 0)]
    assert job.status().name == "math.inverse"


def test_what_json_cannot_hold_is_named(only):
    for value in ({1}, float("nan")):
        with pytest.raises(treadle.SerializationError, match="cannot write the arguments as JSON"):
            only.submit("echo", value)
    with pytest.raises(treadle.SerializationError, match="cannot write the result as JSON"):
        only.submit("unfit").result()


def test_an_unknown_name_lists_the_nearest(only, client):
    with pytest.raises(
        treadle.TreadleError, match=r"as 'math\.invers'; the nearest are math\.inverse, \w+, \w+$"
    ):
        only.submit("math.invers", 1)
    with pytest.raises(treadle.TreadleError, match="as 'cont'; the nearest are count"):
        only.map_reduce([], "pairs", reduce="cont")
    with pytest.raises(treadle.TreadleError, match="no function is registered as 'unmarked'"):
        only.submit("unmarked")
    with pytest.raises(treadle.TreadleError, match="has no --register"):
        client.submit("echo")


def test_json_has_limits(only):
    def nest(levels):
        return [nest(levels - 1)] if levels else 0

    assert only.submit("echo", nest(62)).result() == [[nest(62)], {}]
    with pytest.raises(treadle.LimitExceeded, match="64 levels"):
        only.submit("echo", nest(63))
    with pytest.raises(treadle.LimitExceeded, match="16777216 bytes"):
        only.submit("echo", "x" * (16 << 20))


def text(value, **fields):
    return {"codec": "CODEC_JSON", "data": {"text": value}, **fields}


PICKLE = {
    "codec": "CODEC_PICKLE",
    "python_version": "3.14",
    "data": {"embedded": pickle.dumps(int)},
}
NAMED = {"call": {"name": "echo"}}


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"call": {"function": PICKLE, "arguments": PICKLE}}, "--registered-only"),
        ({"call": {"function": text('["echo"]'), "arguments": text("[]")}}, "--registered-only"),
        ({"call": {"name": "echo", "function": PICKLE}}, "takes no other"),
        ({"call": {"name": "echo", "arguments": PICKLE}}, "only JSON"),
        ({"call": {"name": "echo", "function": {"bundle": "x"}}}, "only JSON"),
        ({"call": {"name": "echo", "arguments": text("[]", bundle="x")}}, "only JSON"),
        ({"call": {"name": "echo", "arguments": text("[")}}, "is not JSON"),
        ({"call": {"name": "echo", "arguments": text("[" * 500_000)}}, "64 levels"),
        ({"call": {"name": "echo", "arguments": text("1")}}, "an array or an object"),
        ({**NAMED, "options": {"retry_on": {"exceptions": PICKLE}}}, "no retry_on"),
        ({**NAMED, "options": {"runtime": "@registered"}}, "no runtime"),
        (
            {"map_reduce": {"combine": "add", "source": {"range": {}}}},
            "no function is registered as ''",
        ),
        (
            {
                "map": {
                    "name": "echo",
                    "source": {"items": {"blocks": [{"list": PICKLE, "count": 1}]}},
                }
            },
            "only JSON",
        ),
        (
            {"map": {"name": "echo", "source": {"files": {"files": [{"path": b"/dev/null"}]}}}},
            "reads no file",
        ),
    ],
)
def test_registered_only_takes_no_code_or_path_by_either_way_in(only, spec, complaint):
    transport = GrpcTransport(only.address, None, None)
    with pytest.raises(treadle.TreadleError, match=complaint):
        transport.call("SubmitJobs", service_pb2.SubmitJobsRequest(submissions=[{"spec": spec}]))
    transport.close()

    session, refusals = only._connection.open_session(), queue.SimpleQueue()
    session.run(service_pb2.OpenSessionRequest(spec=spec).spec, refusals.put)
    assert refusals.get(timeout=PATIENCE).refusal_code
    assert only.jobs() == []


def test_the_client_says_so_and_unpickles_no_earlier_result(offering):
    daemon = offering()
    with daemon.connect() as client, daemon.connect(unpickle=False) as wary:
        jobs = [client.submit(abs, -1), client.map_reduce(list("a"), lambda it: [(it, {1})])]
        assert [job.result() for job in jobs] == [1, {"a": [{1}]}]
        assert wary.submit("math.inverse", 2).result() == 0.5
        with pytest.raises(treadle.SerializationError, match="takes only JSON"):
            wary.job(jobs[0].id).result()
    daemon.stop()
    daemon.command.append("--registered-only")
    with daemon.start().connect() as client:
        for job in jobs:
            with pytest.raises(treadle.SerializationError, match="takes only JSON"):
                client.job(job.id).result()
        for attempt in (lambda: client.submit(abs, 1), lambda: client.put(1)):
            with pytest.raises(treadle.TreadleError, match="--registered-only"):
                attempt()


def test_the_command_prints_a_result(only):
    shown = run(
        "treadle", "result", only.submit("math.inverse", 8).id, "--json", "--address", only.address
    )
    assert json.loads(shown.stdout) == 0.125


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--register=absent"], "--register absent cannot run jobs: ModuleNotFoundError"),
        (["--register=json"], "json has no function marked @treadle.task"),
        (["--register=offered,copy_of_it"], "two functions are registered as 'echo'"),
        (["--registered-only"], "requires --register"),
    ],
)
def test_a_bad_registration_is_refused_at_start(folder, flags, complaint):
    write_files(folder, {"offered.py": TASKS, "copy_of_it.py": TASKS})
    done = run("treadled", "--data-dir=data", "--log-level=off", *flags, cwd=folder)
    assert done.returncode != 0
    assert complaint in done.stderr


def test_registered_only_runs_no_code_that_was_stored_before(offering):
    daemon = offering()
    with daemon.connect() as client:
        client.pause()
        job = client.submit(abs, -1)
        daemon.stop()
        daemon.command.append("--registered-only")
        daemon.start()
        client.resume()
        for _ in range(2):
            with pytest.raises(treadle.TreadleError, match="carries code"):
                job.result()
            job.retry()
        daemon.stop()
        daemon.command.pop()
        daemon.start()
        job.retry()
        assert job.result() == 1


def test_large_items_after_small_ones_are_within_the_limit(only):
    items = [""] * 50 + ["x" * 1_000_000] * 20
    assert [args[0] for args, _ in only.map("echo", items)] == items
