import os
import shutil
import signal
import sys
import tempfile
import textwrap
import uuid
from pathlib import Path

import cloudpickle
import hypothesis
import pytest

import tests
import treadle
from tests.harness import Daemon, Gate, older_python, run
from tests.harness.job_side import each_width  # noqa: F401
from treadle._backends.placement import Placement, Placer
from treadle._backends.runtimes import CLIENT

# The engine has no pytest, so it cannot import these modules.
cloudpickle.register_pickle_by_value(tests)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# TREADLE_TRANSPORT=grpc runs the same tests over the other transport.
for name in {name for name in os.environ if name.startswith("TREADLE_")} - {"TREADLE_TRANSPORT"}:
    del os.environ[name]


def pytest_addoption(parser):
    parser.addoption(
        "--in-processes",
        action="store_true",
        help="run the jobs that name no runtime in processes of the tests' Python",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--in-processes"):
        items[:] = [it for it in items if not it.get_closest_marker("threads_only")]


@pytest.fixture(scope="session", autouse=True)
def default_place(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--in-processes"):
            patch.setattr(Placer, "_decide", lambda *_: Placement(CLIENT, "the tests say so"))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_sanitizer_reports(tmp_path_factory):
    """An engine that a sanitizer stops is replaced, so a test alone might not notice."""
    reports = tmp_path_factory.mktemp("sanitizers")
    with pytest.MonkeyPatch.context() as patch:
        # That check needs all code that touches a container instrumented, and libprotobuf is not.
        patch.setenv("ASAN_OPTIONS", f"log_path={reports}/report:detect_container_overflow=0")
        patch.setenv("UBSAN_OPTIONS", f"log_path={reports}/report:print_stacktrace=1")
        yield
    assert not (found := list(reports.iterdir())), found[0].read_text()


@pytest.fixture(scope="session")
def client():
    """On a daemon that most tests share."""
    with treadle.local(workers=2) as client:
        yield client


@pytest.fixture
def folder():
    """Unlike tmp_path, short enough for a socket."""
    path = Path(tempfile.mkdtemp(prefix="treadle-test-"))
    yield path
    shutil.rmtree(path)


@pytest.fixture
def gate(folder):
    gate = Gate(folder / "gate")
    yield gate
    gate.close()


@pytest.fixture
def certificate(folder):
    cert, key = folder / "cert.pem", folder / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    run("openssl", *new, *subject, "-keyout", key, "-out", cert, check=True)
    return cert, key


@pytest.fixture
def queue():
    """A queue that no other test uses."""
    return uuid.uuid4().hex


@pytest.fixture
def start(folder):
    """Starts a daemon for this test alone, with the flags given."""
    daemons = []

    def start(*flags, **options):
        data = folder / f"data{len(daemons)}"
        daemons.append(Daemon(data, *flags, **options))
        return daemons[-1].start()

    yield start
    for daemon in daemons:
        clean = daemon.process.poll() is not None or daemon.stop() == 0
        log = "".join(daemon.log)
        print(log[-10_000:])
        assert clean
        assert "runtime error" not in log


@pytest.fixture(
    params=[
        "3.10",
        pytest.param("3.11", marks=pytest.mark.slow),
        "3.12",
        pytest.param("3.13", marks=pytest.mark.slow),
        "3.14",
    ]
)
def each_python(request):
    return sys.executable if request.param == "3.14" else older_python(request.param)


@pytest.fixture
def script(client, folder):
    """Runs a script in `folder`, with `client` connected, and returns what it prints."""

    def script(source, *arguments, python=sys.executable, address=client.address, connect=""):
        head = f"import treadle; client = treadle.connect({address!r}, {connect})"
        (folder / "script.py").write_text(head + textwrap.dedent(source))
        done = run(python, "-B", "script.py", *arguments, cwd=folder)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return script


@pytest.fixture
def lane(client):
    return client.options(durable=False)
