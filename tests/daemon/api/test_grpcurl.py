"""examples/grpcurl.sh takes a job from submission to result."""

import json
import shutil

import pytest

from tests.harness import ROOT, run


@pytest.fixture
def serve(start):
    env = {"PYTHONPATH": str(ROOT / "examples"), "PYTHONDONTWRITEBYTECODE": "1"}
    return lambda *flags: start("--register=tasks", "--registered-only", *flags, env=env)


@pytest.fixture
def example(folder):
    """Runs it with no other program on the PATH."""
    (folder / "bin").mkdir()
    (folder / "bin" / "grpcurl").symlink_to(shutil.which("grpcurl"))

    def example(address, *arguments, **env):
        env |= {"PATH": str(folder / "bin"), "TREADLE_ADDRESS": address}
        return run(shutil.which("bash"), ROOT / "examples" / "grpcurl.sh", *arguments, env=env)

    return example


def test_it_prints_the_result(serve, example):
    address = serve().address
    assert example(address, "add", "[2, 3]").stdout == "5\n"
    assert example(address, "square", '{\n"x": 4}').stdout == "16\n"
    awkward = ['100%s "é" & \\n\n', '\'text: "x" \U0001f600']
    done = example(address, "add", json.dumps(awkward, ensure_ascii=False))
    assert json.loads(done.stdout) == "".join(awkward)


def test_it_reports_a_failure_or_a_refusal(serve, example):
    address = serve().address
    failed, refused = example(address, "add", '[1, "a"]'), example(address, "ad")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "TypeError: unsupported operand" in failed.stderr
    assert refused.returncode != 0
    assert "the nearest are add" in refused.stderr


def test_it_takes_a_token_and_tls(serve, example, certificate):
    cert, key = certificate
    daemon = serve("--listen=127.0.0.1:0", f"--tls-cert={cert}", f"--tls-key={key}")
    token = (daemon.folder / "token").read_text().strip()
    done = example(
        daemon.tcp_address, "add", "[2, 3]", TREADLE_TOKEN=token, TREADLE_CA_FILE=str(cert)
    )
    assert done.stdout == "5\n", done.stderr
