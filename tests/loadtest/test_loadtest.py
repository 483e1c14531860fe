"""`treadle-loadtest`, against real daemons."""

import builtins
import importlib.util
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from click.testing import CliRunner

import treadle
from loadtest.bench.loads import GIL_LOADS
from tests.harness import PATIENCE, ends, run
from treadle_loadtest import driver
from treadle_loadtest.load import Load
from treadle_loadtest.main import main
from treadle_loadtest.requests import Request
from treadle_loadtest.tally import Tally


def loadtest(*arguments):
    return run("treadle-loadtest", *arguments)


def only_run(done):
    (found,) = json.loads(done.stdout)["runs"]
    return found


def test_it_prints_a_table_and_a_timeline_from_its_own_daemon():
    done = loadtest(5, "--chunk-size", 100, 300, "--workers", 3)
    assert done.returncode == 0, done.stderr
    lines = [line.split() for line in done.stdout.splitlines() if line]
    assert " ".join(lines[0]) == "5 requests of 100 to 300 words, at once"
    assert lines[2:5] == [["right", "5"], ["wrong", "0"], ["failed", "0"]]
    assert [line[0] for line in lines[5:10]] == ["elapsed", "throughput", "p50", "p95", "p99"]
    assert [line[0] for line in lines[11:14]] == ["w0", "w1", "w2"]


@pytest.mark.parametrize("gil", ["on", "off"])
def test_every_documented_load_completes(gil):
    with treadle.local(2, gil=gil) as client:
        for load in GIL_LOADS:
            done = driver.run(load, client)
            assert (done.gil, done.tally.right) == (gil == "on", load.total), done.tally.problems
            # Neither the warm-up nor an earlier load is drawn.
            newest = {job.id for job in client.jobs()[: load.total]}
            assert {span.job_id for span in done.timeline.spans} - {None} == newest


def test_comparing_draws_both_modes_on_one_scale():
    done = loadtest(4, "--work", "crunch", "--chunk-size", 10**5, 10**6, "--compare-gil", "--json")
    on, off = json.loads(done.stdout)["runs"]
    assert (on["gil"], on["right"], off["gil"], off["right"]) == (True, 4, False, 4)
    axes = [it["timeline"].partition("┬")[2].splitlines()[:2] for it in (on, off)]
    assert axes[0] == axes[1]
    assert 0 < on["p50_seconds"] <= on["p95_seconds"] <= on["p99_seconds"]


@pytest.mark.parametrize("work", ["words", "crunch"])
def test_it_loads_a_daemon_that_cannot_import_it(start, work):
    daemon = start("--listen=127.0.0.1:0", env={"PYTHONPATH": ""})
    with daemon.connect() as client:
        assert client.submit(importlib.util.find_spec, "treadle_loadtest").result() is None
    remote = ("--address", daemon.tcp_address, "--token-file", daemon.folder / "token")
    done = loadtest(
        6, "--work", work, "--chunk-size", 1, 99, "--own-connections", "--json", *remote
    )
    assert (done.returncode, only_run(done)["right"]) == (0, 6)


def test_a_missing_token_or_daemon_is_told_apart_from_a_failure(start):
    assert loadtest(1, "--address", start("--listen=127.0.0.1:0").tcp_address).returncode == 3
    assert loadtest(1, "--address", "unix:/nowhere/treadle.sock").returncode == 3


def break_range():
    """Makes the engine miscount for one size of request, and raise for another."""

    def broken(*arguments):
        if arguments == (7002,):
            raise ArithmeticError("\x1b[2J")
        return real(5) if arguments == (7001,) else real(*arguments)

    real, builtins.range = range, broken


def test_wrong_answers_and_failures_are_caught(start):
    daemon = start()
    with daemon.connect() as client:
        client.submit(break_range).result()
    sizes = ("--chunk-size", 7000, 7002)
    done = loadtest(12, "--work", "crunch", *sizes, "--json", "--address", daemon.address)
    found = only_run(done)
    counts = [found[outcome] for outcome in ("right", "wrong", "failed")]
    assert (done.returncode, all(counts), sum(counts)) == (1, True, 12)
    assert f"{12 - found['right']} of 12 requests went wrong" in done.stderr
    assert "got a wrong answer" in done.stderr
    assert "ArithmeticError: \\x1b[2J" in done.stderr


def sending(load, *requests):
    vars(load)["requests"] = list(requests)
    return load


def test_a_word_count_that_is_one_out_is_wrong(client):
    (good,) = Load(1, (500, 500)).requests
    assert sum(good.expected.values()) == 500
    bad = good._replace(expected={**good.expected, "w1": good.expected["w1"] + 1})
    tally = driver.run(sending(Load(2, (500, 500)), good, bad), client).tally
    assert (tally.right, tally.wrong) == (1, 1)


def test_the_requests_follow_the_seed():
    def answers(seed):
        return [request.expected for request in Load(30, (10, 12), seed=seed).requests]

    assert answers(1) == answers(1) != answers(2)
    assert {sum(answer.values()) for answer in answers(1)} == {10, 11, 12}


def test_all_requests_are_in_flight_at_once_on_their_own_connections(start, gate):
    daemon = start("--workers=6")
    used = []

    def submit(client):
        used.append(client._connection)
        return client.submit(gate.door.wait)

    load = sending(Load(6, (1, 1), own_connections=True), Request(submit, None))
    with daemon.connect() as client, ThreadPoolExecutor(1) as pool:
        running = pool.submit(driver.run, load, client)
        for visitor in [gate.next() for _ in range(6)]:
            visitor.release()
        assert (running.result().tally.right, len(set(used))) == (6, 6)


def test_at_a_rate_it_sends_the_whole_schedule(client):
    pace = ("--rate", 50, "--duration", 0.3, "--own-connections")
    found = only_run(loadtest(3, *pace, "--json", "--address", client.address))
    assert found["right"] == 15
    assert found["throughput"] <= 50


def test_a_request_is_charged_for_the_wait_behind_a_slow_one(client):
    slow = Request(lambda client: client.submit(time.sleep, 0.3), None)
    quick = Request(lambda client: client.submit(abs, -1), 1)
    load = sending(Load(1, (1, 1), rate=1000, duration=0.01), slow, *[quick] * 9)
    # A lower bound, which no slowness can break.
    assert driver.run(load, client).tally.percentile(1) >= 0.29


def test_a_request_that_runs_out_of_time_fails_and_is_cancelled(client, queue):
    client.pause(queue)
    stuck = Request(lambda client: client.options(queue=queue).submit(abs, 1), 1)
    tally = driver.run(sending(Load(1, (1, 1), timeout=2), stuck), client).tally
    assert (tally.failed, tally.percentile(50)) == (1, None)
    assert [job.status().state for job in client.jobs(queue=queue)] == ["cancelled"]


def test_figures_survive_a_daemon_that_dies(start, gate):
    daemon = start()
    held = Request(lambda client: client.submit(gate.door.wait), None)
    load = sending(Load(1, (1, 1), rate=1000, duration=1), held)
    with daemon.connect() as client, ThreadPoolExecutor(1) as pool:
        client._connection.outage_limit = 0.1
        running = pool.submit(driver.run, load, client)
        gate.next().release()
        gate.next()
        daemon.kill()
        tally = running.result().tally
    assert (tally.right, tally.failed) == (1, 999)


def test_ctrl_c_ends_it_and_its_daemon():
    with subprocess.Popen(
        ["treadle-loadtest", "--rate=20", "--duration=1e9"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            watched = psutil.Process(process.pid)
            while watched.num_threads() < 64:
                assert not ends(process.pid, within=0.02)
            (daemon,) = watched.children()
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 130
        finally:
            process.kill()
        assert process.stderr.read() == b"treadle-loadtest: interrupted\n"
    assert ends(daemon.pid)


def test_percentiles_are_by_nearest_rank_in_bounded_memory():
    tally = Tally()
    for number in range(1, 100_001):
        tally.add_right(number / 100_000)
    assert [tally.percentile(percent) for percent in (50, 95, 99)] == [0.5, 0.95, 0.99]
    assert len(tally._latencies) < 3000
    assert len(Load(1, (1, 1), rate=1e6, duration=1e6).requests) == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give N, or --rate and --duration"),
        ("0", "not in the range"),
        ("1 --chunk-size 5 4", "LO no greater than HI"),
        ("1 --chunk-size 0 4", "not in the range"),
        ("--rate nan --duration 1", "not a positive, finite number"),
        ("--rate 1 --duration inf", "not a positive, finite number"),
        ("--rate 0 --duration 1", "not a positive, finite number"),
        ("--rate 1e200 --duration 1e200", "too many requests"),
        ("--rate 1", "go together"),
        ("1 --timeout -1", "not a positive, finite number"),
        ("1 --compare-gil --gil on", "takes no --gil"),
        ("1 --compare-gil --address unix:x", "for a private daemon"),
        ("1 --workers 2 --address unix:x", "for a private daemon"),
        ("1 --ca-file x", "need --address"),
        ("1 --address x", "neither unix:PATH nor HOST:PORT"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    done = CliRunner().invoke(main, arguments)
    assert (done.exit_code, message in done.output) == (2, True), done.output
