"""The Dockerfile's images, run with the compose file's commands, variables and volumes."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from tests.deploy.containers import TOOLS, Project, compose_services, output_of
from tests.harness import PATIENCE, ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def test_the_compose_file_is_valid_and_publishes_only_on_loopback():
    services = compose_services(GRPC_PORT="1234", DASK_WORKERS="5")
    assert services["dask-worker"]["deploy"]["replicas"] == 5
    assert [name for name, each in services.items() if "profiles" not in each] == ["treadle"]
    ports = [port for each in services.values() for port in each.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert {port["published"] for port in ports} == {"1234", "7312", "9090", "3000"}
    volumes = [volume for each in services.values() for volume in each["volumes"]]
    files = [volume["source"] for volume in volumes if volume["type"] == "bind"]
    assert files
    assert all(map(os.path.exists, files))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    if os.geteuid() != 0 or not all(map(shutil.which, ("buildah", "debootstrap"))):
        pytest.skip("this needs root, buildah and debootstrap")
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "examples", folder / "files/examples")
    project = Project(folder, PACKAGES="xxhash>=3 six", DASK_FILES=str(folder / "files"))
    try:
        project.make_base()
        project.build("treadle")
        yield project
    finally:
        project.close()


@pytest.fixture
def daemon(project):
    """Checks too that SIGTERM to the container's first process is a clean stop."""
    command = [*project.runner("treadle"), *project.command("treadle")]
    process = project.start(*command, stdout=subprocess.PIPE)
    assert process.stdout.readline().startswith("dashboard at https://localhost:7312/#key=")
    assert process.stdout.readline() == "listening on 0.0.0.0:7311\n"
    yield
    (first,) = (it for it in psutil.Process(process.pid).children(True) if it.name() == "tini")
    first.terminate()
    assert process.wait(PATIENCE) == 0


def test_the_image_has_a_volume_and_no_compiler(project):
    assert "/var/lib/treadle" in project.image_config("treadle")["Volumes"]
    search = ["find", "/", "-xdev", "-readable", "-type", "f", "-executable", "-regex"]
    pattern = r".*[/-]\(cc\|gcc\|g\+\+\|cc1\|clang\|ld\|make\|treadled\)"
    found = run(*project.runner("treadle"), *search, pattern).stdout
    assert found == "/opt/treadle/bin/treadled\n"


def test_a_laptop_runs_jobs_with_the_copied_credentials(project, daemon, folder):
    shutil.copytree(project.folder / "data/credentials", folder / "credentials")
    assert sorted(os.listdir(folder / "credentials")) == ["cert.pem", "token"]
    (folder / "book.txt").write_text("a b\nb\n")
    access = ["--address=localhost:7311", "--token-file=credentials/token"]
    access.append("--ca-file=credentials/cert.pem")
    count = ["treadle", "mapreduce", ROOT / "examples/word_count.py", "book.txt", "--json"]
    counts = json.loads(output_of(*project.network, *count, *access, cwd=folder))
    assert {row["key"]: row["value"] for row in counts} == {"a": 1, "b": 2}
    output_of(*project.network, "treadle", "doctor", *access, cwd=folder)

    script = """import treadle
token = open("credentials/token").read()
client = treadle.connect("127.0.0.1:7311", token=token, ca_file="credentials/cert.pem")
print(client.submit(lambda: (__import__("os").getuid(), __import__("xxhash").__name__)).result())"""
    answer = output_of(*project.network, sys.executable, "-c", script, cwd=folder)
    assert answer == "(10001, 'xxhash')"


def test_the_health_check_passes_with_a_daemon(project, daemon):
    _, *check = project.image_config("treadle")["Healthcheck"]["Test"]
    output_of(*project.runner("treadle"), *check)


def test_an_unwritable_volume_is_named(project, folder):
    folder.chmod(0o755)
    runner = project.runner("treadle", f"--volume={folder}:/mnt", "--env=TREADLE_DATA_DIR=/mnt")
    done = run(*runner, *project.command("treadle"))
    assert done.returncode == 1
    assert "user 10001 cannot write to /mnt: Permission denied" in done.stderr.splitlines()[0]


def test_a_backup_is_restored_into_a_new_volume(project, daemon, folder):
    output_of(*project.runner("treadle"), "treadled", "--backup", "/var/lib/treadle/backup")
    shutil.move(project.folder / "data/backup", folder)
    output_of("tar", "-cf", folder / "backup.tar", "-C", folder / "backup", ".")
    volume = project.folder / "restored"
    volume.mkdir()
    os.chown(volume, 10001, 10001)
    runner = project.runner("treadle", f"--volume={volume}:/mnt", "--env=TREADLE_DATA_DIR=/mnt")
    with open(folder / "backup.tar") as archive:
        output_of(*runner, "tar", "-xC", "/mnt", stdin=archive)
    output_of(*runner, "treadled", "--backup", "/mnt/checked")


def test_the_load_test_profile_gets_right_answers(project, daemon):
    project.build("loadtest")
    report = output_of(*project.runner("loadtest"), *project.command("loadtest"))
    assert ["right", "20"] in [line.split() for line in report.splitlines()]


def test_the_dask_profile_counts_words(project):
    project.build("dask-worker")
    (project.folder / "files/book.txt").write_text("a b\nb\n" * 500)
    entrypoint = project.image_config("dask-worker")["Entrypoint"]
    for service in "dask-scheduler", "dask-worker", "dask-worker":
        command = [*entrypoint, *project.services[service]["command"]]
        project.start(*project.runner(service, image="dask-worker"), *command)
    client = project.runner("dask-client", image="dask-worker")
    report = output_of(*client, *entrypoint, "python", "examples/on_dask.py", "book.txt")
    assert report.split() == ["1,000", "'b'", "500", "'a'"]


def test_prometheus_scrapes_it_and_answers_grafanas_queries(project, daemon):
    """It runs as its own image has it, but is conda-forge's build in ours."""
    options = ["--user=65534:65534", f"--volume={TOOLS.parent}:/mnt:ro"]
    project.start(
        *project.runner("prometheus", *options, image="treadle"),
        *("/mnt/bin/prometheus", "--config.file=/etc/prometheus/prometheus.yml"),
        "--storage.tsdb.path=/prometheus",
    )

    def ask(query):
        curl = ["curl", "-s", "--noproxy", "*", "--data-urlencode", f"query={query}"]
        answer = run(*project.network, *curl, "127.0.0.1:9090/api/v1/query").stdout
        return json.loads(answer) if answer.startswith("{") else {}

    deadline = time.monotonic() + PATIENCE
    while not (series := ask("treadle_workers").get("data", {}).get("result")):
        assert time.monotonic() < deadline, ask("up")
        time.sleep(0.5)  # Prometheus tells nobody of a scrape.
    assert series[0]["metric"]["instance"] == "treadle:7312"
    for panel in json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = re.sub(r"\$__\w+", "1m", target["expr"].replace("$instance", ".*"))
            assert ask(query)["status"] == "success", query
