"""The client with the lowest versions that it allows, on 3.10, and with the newest, on 3.12."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

from tests.harness import ROOT, older_python, run

LOWEST, NEWEST = older_python("3.10"), older_python("3.12")
SCRIPTS = ROOT / "tests/scripts"
NUMPY_ARRIVES = "axis raised\ntypes raised\n"

both = pytest.mark.parametrize("python", [LOWEST, NEWEST], ids=["lowest", "newest"])


def ask(python, source):
    return run(python, "-c", source, check=True).stdout.strip()


def test_the_oldest_python_has_the_lowest_versions_that_the_client_allows():
    project = tomllib.loads((ROOT / "client_py/pyproject.toml").read_text())["project"]
    required = project["dependencies"] + project["optional-dependencies"]["numpy"]
    lowest = dict(re.match(r"(\w+)>=([\d.]+)", each).groups() for each in required)
    source = f"from importlib.metadata import version; print(*map(version, {list(lowest)}))"
    installed = [re.sub(r"(\.0)+$", "", each) for each in ask(LOWEST, source).split()]
    assert dict(zip(lowest, installed, strict=True)) == lowest


@both
def test_the_client_works_over_both_transports(client, python):
    done = run(python, SCRIPTS / "client_tour.py", client.address)
    assert done.stdout == "local\ngrpc\n", done.stderr


@both
def test_the_command_works(client, python, queue):
    job = client.options(queue=queue).submit(abs, -1)
    job.result()
    done = run(
        Path(python).with_name("treadle"), "jobs", "--address", client.address, "--queue", queue
    )
    assert job.id in done.stdout, done.stderr


@both
def test_numpys_objects_go_to_the_engine_and_back(client, python):
    done = run(python, SCRIPTS / "numpy_values.py", client.address)
    assert done.stdout == NUMPY_ARRIVES, done.stderr


@pytest.mark.unsanitized
def test_numpys_objects_go_to_a_runtime_with_an_older_numpy_and_back(start):
    daemon = start(f"--runtime=old={LOWEST}")
    done = run(sys.executable, SCRIPTS / "numpy_values.py", daemon.address, "old")
    assert done.stdout == NUMPY_ARRIVES, done.stderr


@pytest.mark.unsanitized
def test_an_engine_whose_python_has_the_lowest_protobuf_runs_nested_jobs(start, folder):
    run(ROOT / ".envs/server/bin/python3.14t", "-m", "venv", "--without-pip", folder / "venv")
    where = "import google.protobuf as it; print(it.__version__, it.__path__[0])"
    version, package = ask(LOWEST, where).split(maxsplit=1)
    google = folder / "venv/lib/python3.14t/site-packages/google"
    google.mkdir()
    (google / "protobuf").symlink_to(package)

    def parent():
        import google.protobuf

        import treadle

        pairs = treadle.current().client.map_reduce([1], lambda n: [(n, n)])
        return google.protobuf.__version__, pairs.result()

    with start(f"--python={folder}/venv/bin/python").connect() as client:
        assert client.submit(parent).result() == (version, {1: [1]})
