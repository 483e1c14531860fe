"""The C++ client, installed and used from an outside project. The cases are in client_test.cc."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import threading

import pytest

from tests.harness import BUILD, PATIENCE, ROOT, run
from tests.harness.network import TOKEN, NameServer, Relay, WebProxy, move, nginx, on_tcp
from tests.harness.shortages import few_descriptors
from treadle._rpc.grpc_transport import GrpcTransport
from treadle.v1 import service_pb2

pytestmark = [pytest.mark.unsanitized, pytest.mark.timeout(300)]

SDK = ROOT / "client_cpp"
TOOLS = ROOT / ".envs" / "server"


def cmake(*arguments, env=None):
    done = run(TOOLS / "bin" / "cmake", *arguments, env=env, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


def build(source, folder, *prefixes):
    """Without optimization and through ccache, for speed."""
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_FLAGS_RELEASE": "-DNDEBUG",
        "CMAKE_CXX_COMPILER": TOOLS / "bin" / "g++",
        "CMAKE_CXX_COMPILER_LAUNCHER": TOOLS / "bin" / "ccache",
        "CMAKE_CXX_SCAN_FOR_MODULES": "OFF",
        "CMAKE_MAKE_PROGRAM": TOOLS / "bin" / "ninja",
        "CMAKE_PREFIX_PATH": ";".join(map(str, (*prefixes, TOOLS))),
    }
    cmake("-S", source, "-B", folder, "-GNinja", *(f"-D{k}={v}" for k, v in settings.items()))
    # With paths relative to the temporary folder, one run finds what another has compiled.
    env = {**os.environ, "CCACHE_BASEDIR": str(folder.parent)}
    cmake("--build", folder, "--parallel", len(os.sched_getaffinity(0)), env=env)
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpp")
    cmake("--install", BUILD, "--component", "cpp", "--prefix", folder / "prefix")
    return build(SDK / "tests", folder / "build", folder / "prefix")


@pytest.fixture
def serve(start):
    env = {"PYTHONPATH": f"{ROOT / 'examples'}:{SDK / 'tests'}", "PYTHONDONTWRITEBYTECODE": "1"}
    return lambda *flags: start("--register=tasks", "--register=sdk_tasks", *flags, env=env)


def await_batches(daemon, job_id):
    with contextlib.closing(GrpcTransport(daemon.address, None, None)) as api:
        request = service_pb2.ReadResultRequest(job_id=job_id)
        assert any(it.batches for it in api.stream("ReadResult", request, timeout=PATIENCE))


@pytest.fixture
def passes(programs, folder):
    """Runs one suite of client_test.cc, and does to the daemon what that asks."""

    def passes(suite, daemon, disturb=None, **env):
        def start_and_refuse():
            program.send_signal(signal.SIGSTOP)
            with few_descriptors(daemon.start(), 1):
                program.send_signal(signal.SIGCONT)
                daemon.await_log("new connections are refused")

        actions = {
            "start_and_refuse": start_and_refuse,
            "disturb": disturb,
            "kill": daemon.kill,
            "start": daemon.start,
            "freeze": daemon.freeze,
            "thaw": lambda: daemon.process.send_signal(signal.SIGCONT),
            "await_batches": lambda job_id: await_batches(daemon, job_id),
        }
        output = ""
        with subprocess.Popen(
            [programs / "client_test", f"--gtest_filter={suite}.*"],
            env={"FOLDER": folder, "TREADLE_ADDRESS": daemon.address, **env},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as program:
            watchdog = threading.Timer(PATIENCE, program.kill)
            watchdog.start()
            try:
                for line in program.stdout:
                    output += line
                    if line.startswith("ask: "):
                        _, action, *arguments = line.split()
                        actions[action](*arguments)
                        print(file=program.stdin, flush=True)
                program.wait()
            finally:
                watchdog.cancel()
                program.kill()
                actions["thaw"]()
        assert program.returncode == 0, output
        assert re.search(r"PASSED +\] [1-9]", output), output

    return passes


@pytest.mark.parametrize("suite", ["Calls", "Maps", "Sizes", "Queues", "Restarts"])
def test_a_suite(serve, passes, suite):
    passes(suite, serve("--registered-only", "--max-input-size=20M"))


@pytest.mark.parametrize("tls", [False, True])
def test_access_over_tcp(serve, passes, certificate, folder, tls):
    cert, key = certificate
    other = folder / "other.pem"
    run("openssl", "req", "-x509", "-key", key, "-subj", "/CN=other", "-out", other, check=True)
    flags = [f"--tls-cert={cert}", f"--tls-key={key}"] if tls else []
    daemon = serve("--listen=127.0.0.1:0", *flags)
    passes(
        "Access",
        daemon,
        TREADLE_ADDRESS=daemon.tcp_address,
        TREADLE_TOKEN=(daemon.folder / "token").read_text(),
        TREADLE_CA_FILE=cert if tls else "",
        OTHER_CA_FILE=other,
    )


def test_a_restart_behind_nginx_with_http_proxy_set(serve, passes, certificate, folder):
    daemon = on_tcp(serve, folder)
    with nginx(folder, certificate, daemon.tcp_address) as address, WebProxy() as proxy:
        passes(
            "Network",
            daemon,
            disturb=lambda: (daemon.kill(), daemon.start()),
            TREADLE_ADDRESS=address,
            TREADLE_TOKEN=TOKEN,
            TREADLE_CA_FILE=certificate[0],
            http_proxy=f"http://{proxy.address}",
        )
        assert not proxy.requests


def test_a_short_freeze_on_the_unix_socket(serve, passes):
    daemon = serve()
    passes("Network", daemon, lambda: (daemon.freeze(), daemon.process.send_signal(signal.SIGCONT)))


def test_a_dropped_connection(serve, passes, folder):
    daemon = on_tcp(serve, folder)
    with Relay(daemon.tcp_address) as relay:
        passes("Network", daemon, relay.drop, TREADLE_ADDRESS=relay.address, TREADLE_TOKEN=TOKEN)


def test_a_new_address(serve, passes, folder):
    daemon = on_tcp(serve, folder)

    def return_elsewhere():
        daemon.kill()
        names.host = "127.0.0.2"
        move(daemon, daemon.tcp_address.replace("127.0.0.1", names.host))
        daemon.start()

    with NameServer() as names:
        address = names.name_for(daemon.tcp_address)
        passes("Network", daemon, return_elsewhere, TREADLE_ADDRESS=address, TREADLE_TOKEN=TOKEN)


def test_a_pickle_is_never_decoded(serve, passes):
    daemon = serve()
    with daemon.connect() as client:
        passes("Pickles", daemon, JOB=client.submit(abs, -1).id)


def test_a_submission_whose_answer_is_lost_makes_one_job(serve, passes, folder):
    daemon, stored = serve(), []

    def relay(listener, client, lose):
        with listener.accept()[0] as near, socket.socket(socket.AF_UNIX) as far:
            far.connect(daemon.address.removeprefix("unix:"))
            while True:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                (far if source is near else near).sendall(data)
                if lose and b"lose the answer" in data:
                    stored.append(next(client.results(timeout=PATIENCE)))
                    return

    def relay_twice(listener, client):
        relay(listener, client, lose=True)
        with contextlib.suppress(ConnectionError):
            relay(listener, client, lose=False)

    name = "relay %41?é"  # A relative path, with what a URI must escape.
    with (
        daemon.connect() as client,
        socket.create_server(str(folder / name), family=socket.AF_UNIX) as listener,
    ):
        listener.settimeout(PATIENCE)
        thread = threading.Thread(target=relay_twice, args=(listener, client))
        thread.start()
        passes("LostAnswers", daemon, TREADLE_ADDRESS=f"unix:{name}")
        thread.join()
        assert len(stored) == 1
        assert client.jobs() == stored


def check_example(program, daemon):
    done = run(program, env={"TREADLE_ADDRESS": daemon.address})
    assert done.returncode == 0, done.stderr
    total, squares, counts = map(json.loads, done.stdout.splitlines())
    assert (total, squares, dict(counts)) == (5, [1, 4, 9], {"a": 1, "b": 2})


def test_the_example(programs, serve):
    check_example(programs / "example" / "example", serve())


def test_the_example_says_when_no_daemon_is_named(programs):
    done = run(programs / "example" / "example", env={})
    assert done.returncode == 1
    assert "set TREADLE_ADDRESS" in done.stderr


def test_the_docs_show_the_example():
    page = (ROOT / "docs/guides/cpp.md").read_text()
    for language, name in (("cpp", "main.cc"), ("cmake", "CMakeLists.txt")):
        assert f"```{language}\n{(SDK / 'example' / name).read_text()}```" in page


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_it_builds_by_itself(serve, tmp_path):
    cmake("--install", build(SDK, tmp_path / "sdk"), "--prefix", tmp_path / "prefix")
    example = build(SDK / "example", tmp_path / "example", tmp_path / "prefix")
    check_example(example / "example", serve())
