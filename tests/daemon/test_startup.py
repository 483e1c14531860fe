"""What a deployment hands the daemon at its start: variables, folders, ports, keys and limits."""

import _ctypes
import os
import shutil
import signal
import socket
import ssl
import stat
import urllib.request

import psutil
import pytest

import treadle
from tests.harness import (
    PATIENCE,
    WITHOUT_PRIVILEGE,
    inside_mount,
    needs_namespaces,
    refusal,
    run,
    write_files,
)

LOOPBACK = "--listen=127.0.0.1:0"


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("TREADLE_WORKER", "TREADLE_WORKERS"),
        ("TREADLE_DATADIR", "TREADLE_DATA_DIR"),
        ("TREADLE_REGISTERED_ONLI", "TREADLE_REGISTERED_ONLY"),
        ("treadle_workers", "TREADLE_WORKERS"),
    ],
)
def test_a_misspelt_variable_is_named_and_its_value_is_not(folder, name, meant):
    for flags in ([f"--data-dir={folder}/data"], []):
        message = refusal(*flags, env={**os.environ, name: "secret"})
        assert f"{name} is no setting; the nearest is {meant}\n" in message
        assert "secret" not in message
    assert run("treadled", "--help", env={**os.environ, name: "1"}).returncode == 0


def test_the_variables_of_the_client_and_of_kubernetes_are_let_be(start):
    variables = {
        "TREADLE_ADDRESS": "unix:x",
        "TREADLE_TOKEN": "x",
        "TREADLE_CA_FILE": "x",
        "TREADLE_SERVICE_HOST": "127.0.0.1",
        "TREADLE_SERVICE_PORT_GRPC": "7311",
        "TREADLE_PORT": "tcp://127.0.0.1:7311",
        "TREADLE_WEB_PORT_7312_TCP": "tcp://127.0.0.1:7312",
        "TREADLE_PORT_7311_TCP_PROTO": "tcp",
    }
    assert start(env=variables).connect().submit(abs, -1).result() == 1


@pytest.mark.parametrize("name", ["", "treadle.db", "blobs"])
def test_what_cannot_be_written_is_named(start, name):
    daemon = start()
    daemon.stop()
    path = daemon.folder / name
    mode = path.stat().st_mode
    path.chmod(mode & 0o500)
    message = refusal(f"--data-dir={daemon.folder}", prefix=WITHOUT_PRIVILEGE)
    path.chmod(mode)
    assert f"user {os.getuid()} cannot write to {path}: Permission denied" in message


@pytest.mark.parametrize("flag", ["--listen", "--http"])
def test_a_taken_port_is_named_before_any_job_runs(start, flag, gate):
    daemon = start()
    daemon.connect().submit(gate.door.wait)
    gate.next()
    daemon.stop()
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        message = refusal(f"--data-dir={daemon.folder}", f"{flag}={address}")
    assert message == f"treadled: cannot listen on {address}: Address already in use\n"
    assert gate.is_empty()
    both = [f"--listen={address}", f"--http={address}"]
    assert f"cannot share {address}" in refusal(f"--data-dir={daemon.folder}", *both)


def openssl(*arguments):
    run("openssl", *arguments, check=True)


def test_each_fault_of_a_certificate_or_key_is_named(folder, certificate):
    cert, key = certificate
    der, old, early, cut, other, locked, absent = (
        folder / name for name in ("der", "old", "early", "cut", "other", "locked", "absent")
    )
    openssl("x509", "-in", cert, "-outform", "DER", "-out", der)
    for path, year in ((old, 2001), (early, 2099)):
        dates = ["-not_before", f"{year}0101000000Z", "-not_after", f"{year}0102000000Z"]
        openssl("x509", "-in", cert, "-key", key, *dates, "-out", path)
    cut.write_text(cert.read_text() + cert.read_text()[:200])
    openssl("genpkey", "-algorithm", "ed25519", "-out", other)
    openssl("pkey", "-in", key, "-aes256", "-passout", "pass:secret", "-out", locked)
    for pair, complaint in {
        (absent, key): f"{absent}: No such file",
        (folder, key): f"{folder}: Is a directory",
        (key, cert): f"the certificate {key} is damaged, or not in PEM format",
        (der, key): f"the certificate {der} is damaged, or not in PEM format",
        (cut, key): f"the certificate {cut} is damaged",
        (old, key): f"the certificate {old} expired on 2001-01-02",
        (early, key): f"the certificate {early} is not valid before 2099-01-01",
        (cert, other): f"the certificate {cert} does not belong to the key {other}",
        (cert, locked): f"the key {locked} is not a PEM private key without a passphrase",
    }.items():
        tls = [f"--tls-cert={pair[0]}", f"--tls-key={pair[1]}"]
        assert complaint in refusal(f"--data-dir={folder}/data", LOOPBACK, *tls)


@pytest.mark.parametrize(
    ("kind", "works"),
    [
        ("rsa:2048", True),
        ("P-384", True),
        ("rsa:1024", False),
        ("ed25519", False),
        ("P-521", False),
    ],
)
def test_only_a_kind_of_key_that_clients_can_use_is_accepted(start, folder, kind, works):
    cert, key = folder / "cert.pem", folder / "key.pem"
    new = ["ec", "-pkeyopt", f"ec_paramgen_curve:{kind}"] if kind.startswith("P") else [kind]
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    openssl("req", "-x509", "-nodes", "-newkey", *new, *names, "-keyout", key, "-out", cert)
    flags = [LOOPBACK, f"--tls-cert={cert}", f"--tls-key={key}"]
    if works:
        daemon = start(*flags)
        token = (daemon.folder / "token").read_text()
        assert treadle.connect(daemon.tcp_address, token=token, ca_file=cert).workers == 2
    else:
        assert f"{cert} has a kind of key" in refusal(f"--data-dir={folder}/data", *flags)


def test_one_file_from_windows_may_hold_both_and_the_key_is_not_passed_on(
    start, folder, certificate
):
    cert, key = certificate
    both = folder / "both.pem"
    both.write_text(cert.read_text() + key.read_text(), encoding="utf-8-sig", newline="\r\n")
    flags = [f"--tls-cert={both}", f"--tls-key={both}", f"--scrape-dir={folder}/scrape"]
    daemon = start(LOOPBACK, "--http=127.0.0.1:0", *flags)
    token = (daemon.folder / "token").read_text()
    assert treadle.connect(daemon.tcp_address, token=token, ca_file=cert).workers == 2
    assert (folder / "scrape/cert.pem").read_text() == cert.read_text()


def test_a_generated_certificate_serves_both_ports_and_is_kept(start, folder):
    flags = ["--tls-generate=localhost,127.0.0.1,::1", f"--scrape-dir={folder}/scrape"]
    daemon = start(LOOPBACK, "--http=127.0.0.1:0", *flags)
    cert, key = daemon.folder / "cert.pem", (folder / "scrape/key").read_text()
    assert stat.S_IMODE((daemon.folder / "key.pem").stat().st_mode) == 0o600
    token = (daemon.folder / "token").read_text()
    assert treadle.connect(daemon.tcp_address, token=token, ca_file=cert).workers == 2
    with pytest.raises(treadle.Unauthenticated):
        treadle.connect(daemon.tcp_address, token=key, ca_file=cert)
    metrics = urllib.request.Request(
        daemon.dashboard.partition("#")[0] + "metrics", headers={"Authorization": f"Bearer {key}"}
    )
    trust = ssl.create_default_context(cafile=folder / "scrape/cert.pem")
    with urllib.request.urlopen(metrics, context=trust) as response:
        assert b"treadle_workers" in response.read()

    first = cert.read_bytes()
    daemon.stop()
    daemon.command.append("--tls-generate=elsewhere")
    daemon.start().await_log("is not for elsewhere")
    assert cert.read_bytes() == first


def test_a_host_cannot_add_to_the_certificate(folder):
    assert "'a;URI:b' is neither" in refusal(f"--data-dir={folder}", "--tls-generate=a;URI:b")


@needs_namespaces
@pytest.mark.parametrize(
    ("files", "flags", "workers", "mebibytes"),
    [
        ({"cpu.max": "50000 100000", "memory.max": "1073741824"}, [], 1, 832),
        ({"cpu.max": "max 100000", "memory.max": "max"}, [], None, None),
        ({"cpu.max": "99900000 100000", "memory.max": "1000000"}, [], None, 128),
        ({"cpu.max": "1 1", "memory.max": "1073741824"}, ["--workers=3", "--memory-limit=0"], 3, 0),
    ],
)
def test_workers_and_memory_follow_the_cgroup(start, folder, files, flags, workers, mebibytes):
    (folder / "cgroup").mkdir()
    for name, text in files.items():
        (folder / "cgroup" / name).write_text(text + "\n")
    inside = inside_mount("--bind", folder / "cgroup", "/sys/fs/cgroup")
    with start(*flags, prefix=inside, env={"TREADLE_WORKERS": ""}).connect() as client:
        assert client.workers == (workers or len(os.sched_getaffinity(0)))
        of_machine = psutil.virtual_memory().total // 8 * 7 - (64 << 20)
        limit = of_machine if mebibytes is None else mebibytes << 20
        assert client._connection.info.memory_limit_bytes == limit


@needs_namespaces
@pytest.mark.unsanitized
def test_by_default_a_job_that_allocates_without_end_fails_alone(start, folder, gate):
    def hog():
        held = []
        while len(held) < 400:
            held.append(b"x" * (10 << 20))

    write_files(folder, {"cgroup/memory.max": f"{400 << 20}\n"})
    inside = inside_mount("--bind", folder / "cgroup", "/sys/fs/cgroup")
    with start(prefix=inside).connect() as client:
        bystander = client.submit(gate.door.wait)
        gate.next()
        with pytest.raises(treadle.WorkerCrashed, match="memory limit of 286 MiB"):
            client.submit(hog).result()
        gate.next().release()
        assert bystander.result() is None


@pytest.mark.unsanitized
def test_the_malloc_setting_of_a_dask_worker_does_not_slow_arrays(start):
    def faults():
        import resource

        import numpy as np

        for count in (5, 100):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            for _ in range(count):
                np.ones(1 << 17)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with start(env={"MALLOC_TRIM_THRESHOLD_": "65536"}).connect() as client:
        assert client.submit(faults).result() < 2500  # A tenth of the arrays' pages.


@needs_namespaces
def test_bundled_binaries_run_from_a_data_folder_that_is_mounted_noexec(start, folder, script):
    write_files(folder, {"tool": "#!/bin/sh\necho ran"})
    (folder / "tool").chmod(0o755)
    shutil.copy(_ctypes.__file__, folder / "lib.so")
    data, temporary = folder / "data0", folder / "tmp"
    data.mkdir(mode=0o700)
    temporary.mkdir()
    inside = inside_mount("--bind", "-o", "noexec", data, data)
    daemon = start(prefix=inside, env={"TMPDIR": str(temporary)})
    source = """
        import ctypes, subprocess
        def work():
            ctypes.CDLL("./lib.so")
            return subprocess.check_output("./tool", text=True)
        print(client.submit(work).result(), end="")
    """
    assert script(source, address=daemon.address, connect="include=['tool', 'lib.so']") == "ran\n"
    left = set(temporary.iterdir())
    assert left
    daemon.kill()
    daemon.start()
    assert left.isdisjoint(temporary.iterdir())
    daemon.stop()
    assert not list(temporary.iterdir())


def test_systemd_hears_when_it_is_ready_and_jobs_cannot_speak_for_it(start, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{folder}/notify")
        manager.settimeout(PATIENCE)
        daemon = start(env={"NOTIFY_SOCKET": f"{folder}/notify"})
        assert manager.recv(100) == b"READY=1"
    assert daemon.connect().submit(os.getenv, "NOTIFY_SOCKET").result() is None


def test_the_health_check_passes_only_while_the_daemon_answers(start):
    daemon = start()
    check = [f"--data-dir={daemon.folder}", "--check-health"]
    assert run("treadled", *check).returncode == 0
    daemon.freeze()
    try:
        assert "Deadline Exceeded" in refusal(*check)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    daemon.stop()
    shutil.rmtree(daemon.folder)
    assert f"no daemon answers at {daemon.address}" in refusal(*check)
    assert not daemon.folder.exists()
