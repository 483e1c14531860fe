"""Nobody gets in over TCP without the token."""

import json
import os
import stat
import sys

import grpc
import pytest

import treadle
from tests.harness import refusal, run

LOOPBACK = "--listen=127.0.0.1:0"


def token_of(daemon):
    return (daemon.folder / "token").read_text().strip()


def test_the_token_is_made_once_kept_private_and_shown_to_nobody(start):
    daemon = start(LOOPBACK, "--log-level=debug")
    token = token_of(daemon)
    assert stat.S_IMODE((daemon.folder / "token").stat().st_mode) == 0o600
    daemon.stop()
    daemon.env["TREADLE_TOKEN"] = token
    daemon.start()
    with treadle.connect(daemon.tcp_address, token=token) as client:
        assert token not in client.submit(lambda: repr((os.environ, sys.orig_argv))).result()
    for wrong in (None, token[:-1], token + "0", token.upper()):
        with pytest.raises(treadle.Unauthenticated):
            treadle.connect(daemon.tcp_address, token=wrong)
    daemon.stop()
    assert token[:-1] not in "".join(daemon.log)


@pytest.mark.parametrize("tls", [False, True])
def test_every_method_but_health_needs_the_token(start, certificate, tls):
    cert, key = certificate
    daemon = start(LOOPBACK, *([f"--tls-cert={cert}", f"--tls-key={key}"] if tls else []))
    security = ["-cacert", cert] if tls else ["-plaintext"]
    reflect = [
        "grpcurl",
        *security,
        "-H",
        f"authorization: Bearer {token_of(daemon)}",
        daemon.tcp_address,
    ]
    services = run(*reflect, "list", check=True).stdout.split()
    methods = [m for service in services for m in run(*reflect, "list", service).stdout.split()]
    assert {"treadle.v1.JobService.UploadBlob", "grpc.health.v1.Health.Check"} < set(methods)
    assert any("Reflection" in method for method in methods)

    trust = grpc.ssl_channel_credentials(cert.read_bytes())
    address = daemon.tcp_address
    with grpc.secure_channel(address, trust) if tls else grpc.insecure_channel(address) as channel:
        for method in methods:
            service, _, name = method.rpartition(".")
            for metadata in ((), (("authorization", "Bearer wrong"),)):
                call = channel.stream_stream(f"/{service}/{name}")(iter([b""]), metadata=metadata)
                if service == "grpc.health.v1.Health":
                    assert next(call) == b"\x08\x01"  # SERVING
                    call.cancel()
                else:
                    assert call.code() == grpc.StatusCode.UNAUTHENTICATED, method


def test_tls_needs_a_trusted_certificate(start, certificate):
    cert, key = certificate
    daemon = start(LOOPBACK, f"--tls-cert={cert}", f"--tls-key={key}")
    with treadle.connect(daemon.tcp_address, token=token_of(daemon), ca_file=cert) as client:
        assert client.submit(abs, -1).result() == 1
    with pytest.raises(treadle.Unavailable):
        treadle.connect(daemon.tcp_address, token=token_of(daemon), timeout=0.2)


def test_beyond_loopback_tls_is_needed_unless_waived(start, folder):
    refused = run("treadled", f"--data-dir={folder}/a", "--listen=0.0.0.0:0")
    assert refused.returncode == 1
    assert "--tls-cert" in refused.stderr
    unshare = ["unshare", "--map-root-user", "--net"]
    if run(*unshare, "true").returncode != 0:
        pytest.skip("this system allows no network namespaces")
    daemon = start("--listen=0.0.0.0:0", "--allow-plaintext", prefix=unshare)
    assert daemon.tcp_address.startswith("0.0.0.0:")
    assert token_of(daemon)


def test_a_weak_token_stops_the_daemon(folder):
    (folder / "weak").write_text("secret\n")
    flags = [f"--data-dir={folder}/refused", LOOPBACK, f"--token-file={folder}/weak"]
    assert "at least 16" in refusal(*flags)


def test_a_tcp_clients_files_are_uploaded(start, folder):
    daemon = start(LOOPBACK)
    (folder / "a.txt").write_text("one\r\ntwo\n" * 200_000)
    (folder / "b.txt").touch()
    with treadle.connect(daemon.tcp_address, token=token_of(daemon)) as client:
        client.pause()
        job = client.map(len, treadle.lines(f"{folder}/*.txt"))
        (folder / "a.txt").unlink()
        client.resume()
        assert job.result() == [3] * 400_000
    token_file = ["--token-file", daemon.folder / "token"]
    listed = run("treadle", "jobs", "--json", "--address", daemon.tcp_address, *token_file)
    assert json.loads(listed.stdout)[0]["id"] == job.id
    assert run("treadle", "jobs", "--address", daemon.tcp_address).returncode == 3
