"""The HTTP port: who gets in, the metrics, the trace, and the dashboard's calls."""

import base64
import contextlib
import http.client
import itertools
import json
import operator
import os
import socket
import ssl
import time
import urllib.parse

import pytest
from prometheus_client.parser import text_string_to_metric_families

import treadle
from tests.harness import ROOT, ends, run
from tests.harness.activity import finished

HTTP = "--http=127.0.0.1:0"


class Port:
    def __init__(self, daemon, tls=None):
        link = urllib.parse.urlsplit(daemon.dashboard)
        self.address, self.tls = link.netloc, tls
        self.key = link.fragment.removeprefix("key=")
        self.token = (daemon.folder / "token").read_text().strip()

    def ask(self, path, body=None, *, secret=None, headers=(), method=None):
        secret = self.key if secret is None else secret
        headers = dict(headers, **({"Authorization": f"Bearer {secret}"} if secret else {}))
        if self.tls:
            connection = http.client.HTTPSConnection(self.address, context=self.tls)
        else:
            connection = http.client.HTTPConnection(self.address)
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def call(self, method, **request):
        response = self.ask(f"/api/{method}", json.dumps(request))
        assert response.status == 200, response.text
        return json.loads(response.text)

    def metrics(self):
        families = text_string_to_metric_families(self.ask("/metrics").text)
        return {(it.name, *it.labels.values()): it.value for f in families for it in f.samples}


@pytest.fixture
def served(start):
    daemon = start(HTTP)
    with daemon.connect() as client:
        yield client, Port(daemon)


def test_only_health_and_the_pages_files_are_open(served):
    _, port = served
    closed = [("/metrics", None), ("/trace.json", None), ("/api/ListJobs", "{}"), ("/new", None)]
    for secret in ("", "wrong", port.key[:-1], port.token.upper()):
        assert {port.ask(path, body, secret=secret).status for path, body in closed} == {401}
    for secret in (port.key, port.token):
        assert [port.ask(path, body, secret=secret).status for path, body in closed] == [
            200,
            200,
            200,
            404,
        ]
    assert port.ask(f"/metrics?key={port.key}&token={port.token}", secret="").status == 401
    assert port.ask("/healthz", secret="").text == "ok\n"
    for asset in (ROOT / "server/web/assets").iterdir():
        assert port.ask(f"/{asset.name}", secret="").text == asset.read_text()
    assert port.ask("/../token", secret="").status == 401


def test_other_sites_are_given_nothing(served):
    _, port = served
    origin = {"Origin": "http://127.0.0.1:1", "Access-Control-Request-Method": "POST"}
    preflight = port.ask("/api/CancelJob", secret="", headers=origin, method="OPTIONS")
    assert preflight.status == 401
    for response in (preflight, port.ask("/"), port.ask("/api/ListJobs", "{}", headers=origin)):
        names = [name.lower() for name, _ in response.getheaders()]
        assert not [name for name in names if name.startswith(("access-control", "set-cookie"))]
        assert "frame-ancestors 'none'" in response.getheader("Content-Security-Policy")


def test_the_link_lasts_across_restarts_and_cannot_run_code(start):
    daemon = start(HTTP, "--listen=127.0.0.1:0")
    port = Port(daemon)
    assert port.token not in daemon.dashboard
    with pytest.raises(treadle.Unauthenticated):
        treadle.connect(daemon.tcp_address, token=port.key)
    for method in ("SubmitJobs", "RetryJob", "ReadResult", "DownloadBlob"):
        assert port.ask(f"/api/{method}", "{}").status == 404
    daemon.stop()
    assert port.key not in "".join(daemon.log)
    assert Port(daemon.start()).key == port.key


def test_it_uses_the_daemons_certificate(start, certificate):
    cert, key = certificate
    daemon = start(HTTP, f"--tls-cert={cert}", f"--tls-key={key}")
    assert daemon.dashboard.startswith("https://")
    assert (
        Port(daemon, ssl.create_default_context(cafile=cert)).call("GetServerInfo")["workers"] == 2
    )


def test_a_bad_or_taken_or_exposed_address_is_refused(start, folder):
    taken = Port(start(HTTP)).address
    for address, complaint in [
        (taken, f"cannot listen on {taken}"),
        ("8080", "--http needs HOST:PORT"),
        ("unix:/x", "--http needs HOST:PORT"),
        ("0.0.0.0:0", "needs --tls-cert"),
    ]:
        done = run("treadled", f"--data-dir={folder}/other", f"--http={address}")
        assert (done.returncode, done.stdout) == (1, "")
        assert complaint in done.stderr.splitlines()[-1]


def test_bad_requests_get_their_cause(served):
    _, port = served
    for path, body, status, complaint in [
        ("/api/GetJob", "{", 400, "malformed"),
        ("/api/GetJob", "[" * 50_000, 400, "malformed"),
        ("/api/GetJob", '{"job": 1}', 400, "malformed"),
        ("/api/GetJob", '{"jobId": "<b>"}', 404, "no job '<b>'"),
        ("/api/GetActivity", '{"seconds": -1}', 400, "seconds"),
        ("/trace.json?seconds=soon", None, 400, "seconds"),
        ("/trace.json?seconds=nan", None, 400, "seconds"),
        ("/trace.json?job=nonsense", None, 404, "no job"),
    ]:
        response = port.ask(path, body)
        assert (response.status, complaint in response.text) == (status, True), path
        assert response.getheader("Content-Type").startswith("text/plain")
    assert port.ask("/api/GetJob", " " * 70_000).status == 413


def test_connections_that_say_nothing_do_not_keep_others_out(start):
    daemon = start(HTTP)
    port = Port(daemon)
    host, number = port.address.split(":")
    silent = [socket.create_connection((host, int(number))) for _ in range(100)]
    assert port.ask("/healthz").status == 200
    for connection in silent:
        connection.setblocking(False)
        with connection, pytest.raises(BlockingIOError):
            connection.recv(1)  # It was not answered by being timed out.


def test_a_request_that_never_ends_does_not_keep_the_daemon_alive(start):
    daemon = start(HTTP)
    host, number = Port(daemon).address.split(":")
    with socket.create_connection((host, int(number)), timeout=0.2) as endless:
        endless.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: ")
        assert Port(daemon).ask("/healthz").status == 200
        daemon.process.terminate()
        for _ in range(300):
            with contextlib.suppress(ConnectionError):
                endless.sendall(b"x")
            if ends(daemon.process.pid, within=0.2):
                break
        assert daemon.process.poll() == 0


def test_metrics_count_what_happened(served, gate):
    client, port = served
    client.map(time.sleep, [0.1]).result()
    for function, error in ((lambda: 1 / 0, ZeroDivisionError), (os.abort, treadle.WorkerCrashed)):
        with pytest.raises(error):
            client.submit(function).result()
    client.pause("held")
    client.options(queue="held").submit_many(abs, range(4))[0].cancel()
    running = client.submit(gate.door.wait)
    gate.next()
    client.submit(int).result()  # Its outcome is heard after the other's start.

    metrics = port.metrics()
    assert running.status().state == "running"
    assert metrics["treadle_jobs_submitted_total",] == 9
    assert [
        metrics["treadle_jobs_finished_total", it] for it in ("succeeded", "failed", "cancelled")
    ] == [2, 2, 1]
    assert (metrics["treadle_jobs", "queued"], metrics["treadle_jobs", "running"]) == (3, 1)
    assert metrics["treadle_job_latency_seconds_bucket", "+Inf"] == 5
    assert metrics["treadle_job_latency_seconds_sum",] > 0.1
    assert metrics["treadle_worker_seconds_total", "io_wait"] > 0.08
    assert metrics["treadle_engine_crashes_total",] == 2
    assert metrics["treadle_store_bytes",] > 0
    load = port.call("GetLoad")
    assert (load["queued"], load["running"]) == (3, 1)

    later = port.metrics()
    assert all(later[key] >= value for key, value in metrics.items() if key[0].endswith("_total"))


def test_the_trace_holds_the_same_spans_as_the_client_sees(served):
    client, port = served
    name = '"}]\\ </script> \u2028 é'
    job = client.options(name=name).map_reduce(
        range(50_000), lambda n: [(n % 7, 1)], combine=operator.add
    )
    finished(client, job)
    client.submit(int).result()
    events = json.loads(port.ask(f"/trace.json?job={job.id}").text)["traceEvents"]
    threads = {it["tid"]: it["args"]["name"] for it in events if it["name"] == "thread_name"}
    slices = sorted((it for it in events if it["ph"] == "X"), key=operator.itemgetter("tid"))
    own = [it for it in slices if it.get("args", {}).get("job_id") == job.id]
    assert [
        (threads[it["tid"]], it["name"], it["args"]["phase"], it["args"]["job"]) for it in own
    ] == [
        (f"worker {span.worker}", span.state, span.phase, name) for span in client.activity(job=job)
    ]
    assert own
    for a, b in itertools.pairwise(slices):
        assert a["tid"] != b["tid"] or a["ts"] + a["dur"] == b["ts"]


def test_every_answer_gives_its_spans_the_same_origin(served):
    _, port = served
    assert len({port.call("GetActivity")["origin"] for _ in range(20)}) == 1


def test_a_cursor_of_an_earlier_daemon_starts_over(start):
    daemon = start(HTTP)
    with daemon.connect() as client:
        client.submit(int).result()
    first = Port(daemon).call("GetActivity")
    assert (first["restarted"], bool(first["spans"]["starts"])) == (False, True)
    daemon.stop()
    assert Port(daemon.start()).call("GetActivity", cursor=first["cursor"])["restarted"]


def test_search_takes_part_of_an_id_name_or_queue_literally(served):
    client, port = served
    a = client.options(name="Nightly 100%", queue="reports").submit(int).id
    b = client.options(name="other_one").submit(int).id
    for text, found in [("nIGHT", [a]), ("%", [a]), ("_", [b]), ("port", [a]), (b, [b]), ("'", [])]:
        assert [job["id"] for job in port.call("ListJobs", search=text)["jobs"]] == found


def test_each_attempt_says_why_it_ended_also_after_a_restart(start, gate):
    def unlucky(door):
        attempt = treadle.current().attempt
        print("try", attempt)
        if attempt == 2:
            door.wait()
        if attempt == 3:
            os.abort()
        raise KeyError(attempt)

    daemon = start(HTTP)
    with daemon.connect() as client:
        job = client.options(retries=1).submit(unlucky, gate.door)
        gate.next()
        client.submit(int).result()
        daemon.kill()
        port = Port(daemon.start())
        for last in ("4", "6"):
            with pytest.raises(KeyError, match=last):
                job.result()
            job.retry() if last == "4" else None
    attempts = port.call("ExplainJob", jobId=job.id)["earlierAttempts"]
    assert [(it["number"], it["failure"]["message"]) for it in attempts] == [
        (1, "1"),
        (2, "its engine or the daemon stopped"),
        (3, "the engine was ended by SIGABRT"),
        (4, "4"),
        (5, "5"),
    ]
    assert "in unlucky" in attempts[0]["failure"]["traceback"]
    assert "exception" not in port.call("GetJob", jobId=job.id)["job"]["failure"]
    assert base64.b64decode(port.call("ReadLog", jobId=job.id)["text"]).endswith(b"try 6\n")
