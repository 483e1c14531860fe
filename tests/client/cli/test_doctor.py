"""`treadle doctor` names each fault, and what to do."""

import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import BUILD, ROOT, inside_mount, needs_namespaces, run, write_files

LOOPBACK = "--listen=127.0.0.1:0"


def troubles(*arguments, **options):
    """What it finds wrong, each as one string."""
    done = run(f"{sys.prefix}/bin/treadle", "doctor", "--json", *arguments, **options)
    found = [each for each in json.loads(done.stdout) if each["level"] != "ok"]
    assert done.returncode == any(each["level"] == "fault" for each in found)
    assert all(each["advice"] for each in found)
    return ["{level} {check}: {detail} | {advice}".format(**each) for each in found]


def test_a_sound_daemon_passes_every_check_and_is_left_no_job(client):
    for arguments in ([], ["--address", client.address]):
        done = run("treadle", "doctor", *arguments)
        rows = [line.split()[:2] for line in done.stdout.splitlines() if line.startswith("ok")]
        assert {"address", "token", "versions", "jobs", "disk"} <= {row[1] for row in rows}
        assert done.returncode == 0
    assert not list(client.jobs(name="doctor"))


def test_with_no_server_it_says_how_to_get_one():
    (found,) = troubles(env={"PATH": "/nowhere"})
    assert "server is not installed" in found
    assert "#subdirectory=deploy/server" in found
    assert (ROOT / "deploy/server/pyproject.toml").exists()


def test_a_bad_setting_is_a_fault(client, folder):
    (found,) = troubles(env={**os.environ, "TREADLE_ADRESS": "x", "TREADLE_TOKEN_FILE": "x"})
    assert found == "fault settings: TREADLE_ADRESS is no setting | Set TREADLE_ADDRESS."
    (folder / "binary").write_bytes(b"\x99" * 20)
    for argument, expected in {
        "--address=localhost": "neither unix:PATH nor HOST:PORT",
        f"--ca-file={folder}/absent": f"{folder}/absent",
        f"--token-file={folder}/binary": "a token has only",
    }.items():
        (found,) = troubles("--address", client.address, argument)
        assert found.startswith("fault settings")
        assert expected in found


def test_each_way_of_missing_the_daemon_is_told_apart(start, folder, certificate):
    plain = start(LOOPBACK, "--http=127.0.0.1:0")
    secure = start(LOOPBACK, "--tls-generate=127.0.0.1")
    misnamed = start(LOOPBACK, "--tls-generate=elsewhere")
    dashboard = plain.dashboard.split("/")[2]
    (folder / "wrong").write_text("x" * 20)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        cases = [
            ([f"unix:{folder}/none"], "address: no daemon listens on"),
            ([f"unix:{plain.folder}"], f"is a folder | Use {plain.address}"),
            ([f"127.0.0.1:{unused.getsockname()[1]}"], "Connection refused"),
            ([dashboard], "not the dashboard's"),
            ([plain.tcp_address], "token: the daemon needs one"),
            ([plain.tcp_address, f"--token-file={folder}/wrong"], "token: the daemon refuses it"),
            ([plain.tcp_address, f"--ca-file={certificate[0]}"], "has no TLS"),
            ([secure.tcp_address], "the daemon uses TLS"),
            ([secure.tcp_address, f"--ca-file={certificate[0]}"], "refused: self-signed"),
            ([secure.tcp_address, f"--ca-file={folder}/wrong"], "holds no PEM certificate"),
            ([misnamed.tcp_address, f"--ca-file={misnamed.folder}/cert.pem"], "address mismatch"),
        ]
        with ThreadPoolExecutor(len(cases)) as pool:  # Most wait two seconds for the daemon.
            answers = list(pool.map(lambda case: troubles("--address", *case[0]), cases))
    for (_, expected), (found,) in zip(cases, answers, strict=True):
        assert found.startswith("fault")
        assert expected in found
    right = [f"--token-file={secure.folder}/token", f"--ca-file={secure.folder}/cert.pem"]
    assert not troubles("--address", secure.tcp_address, *right)


def test_the_gil_is_found_on_or_turned_on(start):
    (found,) = troubles("--address", start("--gil=on").address)
    assert found.startswith("fault GIL: on")
    daemon = start(env={"PYTHONPATH": str(BUILD / "tests")})
    with pytest.warns(RuntimeWarning):
        daemon.connect().submit(exec, "import needs_gil", {}).result()
    (found,) = troubles("--address", daemon.address)
    assert found.startswith("warning GIL")
    assert "needs_gil" in found


def test_other_versions_are_warned_of(start, folder):
    other = {
        "numpy-1.0.dist-info/METADATA": "Name: numpy\nVersion: 1.0\n",
        "sitecustomize.py": "import treadle._version as it; it.__version__ = '0.0.9'",
    }
    write_files(folder / "other", other)
    daemon = start()
    ours, numpy = troubles(
        "--address", daemon.address, env={**os.environ, "PYTHONPATH": f"{folder}/other"}
    )
    assert ours.startswith("warning versions: client 0.0.9")
    assert numpy.startswith("warning versions: numpy is 1.0 here")


def test_a_full_store_is_a_fault(start):
    daemon = start("--max-store-size=8M")
    daemon.connect().options(queue="kept").submit(os.urandom, 6_400_000).result()
    assert "Acknowledge" in troubles("--address", daemon.address)[-1]


@needs_namespaces
def test_a_small_disk_is_a_fault(start, folder):
    (folder / "data0").mkdir()
    inside = inside_mount("-t", "tmpfs", "-o", "size=24m", "none", folder / "data0")
    daemon = start(f"--listen=unix:{folder}/socket", prefix=inside)
    (found,) = troubles("--address", daemon.address)
    assert found.startswith("fault disk")


@pytest.mark.parametrize("flags", [[], ["--registered-only"]])
def test_a_daemon_with_registered_functions_is_sound(start, flags):
    daemon = start("--register=tasks", *flags, env={"PYTHONPATH": str(ROOT / "examples")})
    assert not troubles("--address", daemon.address)
