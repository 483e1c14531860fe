"""`treadle timeline`, against real daemons."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios

import pytest

from tests.client.cli.drawings import rows
from tests.harness import PATIENCE, ROOT, run
from tests.harness.activity import burn, finished
from treadle import Span
from treadle._api.timeline import viewer

ESCAPE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


@pytest.fixture
def cli(client):
    def cli(*arguments, address=client.address, **env):
        return run("treadle", "timeline", *arguments, "--address", address, env=os.environ | env)

    return cli


def test_a_jobs_timeline_tells_other_jobs_apart(client, gate, cli):
    other = client.submit(gate.door.wait)
    visitor = gate.next()
    job = finished(client, client.submit(burn))
    visitor.release()
    other.result()

    done = cli(job.id, COLUMNS="60")
    ours, theirs = sorted(rows(done.stdout), key=lambda row: "o" in row)
    assert ("█" in ours, set(theirs), len(ours)) == (True, {"o"}, 52)
    assert "o other jobs" in done.stdout
    assert done.stdout == client.timeline(job).draw(60) + "\n"
    assert client.timeline(job).cpu_seconds == pytest.approx(job.profile().cpu_seconds, rel=0.01)

    spans = json.loads(cli(job.id, "--json").stdout)
    assert {span["job_id"] for span in spans} == {job.id}
    assert spans[0].keys() == set(Span._fields)


def test_a_jobs_diagnoses_follow(start):
    with start("--gil=on").connect() as client:
        job = finished(client, client.map(burn, [0.1] * 4))
        text, (diagnosis, *_) = client.timeline(job).draw(1000), job.profile().diagnoses
    assert "GIL on" in text
    assert all("▒" in row for row in rows(text))
    assert f"{diagnosis.finding}\n{diagnosis.advice}" in text


def test_an_idle_daemon_shows_its_latest_work(start, cli, monkeypatch):
    daemon = start()
    assert "No work has been recorded" in cli(address=daemon.address).stdout
    assert cli("--json", address=daemon.address).stdout == "[]\n"
    with daemon.connect() as client:
        jobs = [finished(client, client.submit(burn)) for _ in range(2)]
        first, last = (client.activity(job=job) for job in jobs)
        whole = client.timeline(seconds=PATIENCE)
        assert whole.start == pytest.approx(min(span.start for span in first), rel=0, abs=1e-6)
        later = client.timeline(since=min(span.start for span in last))
        assert {span.job_id for span in later.spans} - {None} == {jobs[1].id}

        # Any pause is now a long one.
        monkeypatch.setattr(viewer, "_RECENT", 0)
        while any(span.job_id for span in client.activity(0.02)):
            pass
        latest = client.timeline(seconds=0.02)
    assert latest.end == pytest.approx(whole.end, abs=0.01, rel=0)
    assert latest.seconds == pytest.approx(0.02, abs=1e-5)
    assert "█" in "".join(rows(latest.draw(80)))


def test_a_job_without_spans_says_why(start, cli):
    daemon = start()
    with daemon.connect() as client:
        old = finished(client, client.submit(abs, 1))
        client.pause()
        job = client.submit(abs, 1)
        assert "is queued" in client.timeline(job).missing
        job.cancel()
        assert "never ran" in client.timeline(job).missing
    daemon.stop()
    done = cli(old.id, address=daemon.start().address, COLUMNS="200")
    assert (done.returncode, "has no recorded activity" in done.stdout) == (0, True)


def test_it_says_when_recording_is_off(start, cli):
    done = cli("--follow", address=start("--max-spans=0").address)
    assert (done.returncode, done.stdout, "--max-spans 0" in done.stderr) == (1, "", True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--seconds", "nan"], 2, "seconds must be a positive number"),
        (["--follow", "--json"], 2, "cannot go with --follow"),
        (["nonsense"], 1, "nonsense"),
    ],
)
def test_bad_arguments(cli, arguments, status, message):
    done = cli(*arguments)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr


def test_a_name_stays_text_in_any_encoding(client, cli):
    job = finished(client, client.options(name="[red]\x1b[2J日本").submit(burn))
    assert "[red]\\x1b[2J日本," in cli(job.id).stdout
    narrow = cli(job.id, PYTHONIOENCODING="ascii").stdout
    assert narrow.isascii()
    assert "[red]\\x1b[2J\\u65e5\\u672c," in narrow
    assert "#" in "".join(rows(narrow))


class Screen:
    """The command, writing to a real terminal; or to a pipe, if it has no size."""

    def __init__(self, address, *arguments, size=None):
        self._ours, theirs = pty.openpty() if size else os.pipe()
        if size:
            self.resize(*size)
        hidden = ("COLUMNS", "LINES", "NO_COLOR")
        self.process = subprocess.Popen(
            [
                "env",
                "--default-signal=INT",
                "treadle",
                "timeline",
                *arguments,
                "--address",
                address,
            ],
            stdin=subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            env={k: v for k, v in os.environ.items() if k not in hidden} | {"TERM": "xterm"},
        )
        os.close(theirs)
        self.raw = b""

    def resize(self, columns, lines):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))

    def frames(self):
        """What was drawn between one clearing and the next."""
        drawn = self.raw.decode(errors="ignore").split("\x1b[2K")
        return [text for each in drawn if (text := ESCAPE.sub("", each).replace("\r", "").strip())]

    def await_frame(self, wanted):
        while not any(map(wanted, self.frames())):
            assert self._read(), self.raw

    def wait(self):
        while self._read():
            pass
        return self.process.wait(PATIENCE)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    def _read(self):
        assert select.select([self._ours], [], [], PATIENCE)[0], self.raw
        data = b""
        with contextlib.suppress(OSError):  # How a terminal ends.
            data = os.read(self._ours, 1 << 16)
        self.raw += data
        return data


@pytest.mark.parametrize("columns", [20, 133])
def test_a_terminal_is_filled_and_coloured(client, columns):
    job = finished(client, client.submit(burn))
    with contextlib.closing(Screen(client.address, job.id, size=(columns, 24))) as screen:
        assert screen.wait() == 0
    (frame,) = screen.frames()
    assert max(map(len, frame.splitlines())) == columns
    assert "\x1b[32m█".encode() in screen.raw


def test_following_a_job_fits_a_changing_terminal_and_ends_with_it(start, gate):
    daemon = start("--workers=16")
    with daemon.connect() as client:
        client.pause()
        job = client.submit(gate.door.wait)
        with contextlib.closing(Screen(daemon.address, job.id, "-f", size=(70, 10))) as screen:
            screen.await_frame(lambda frame: "is queued" in frame)
            client.resume()
            visitor = gate.next()
            screen.await_frame(lambda frame: "·" in "".join(rows(frame)) and "parallelism" in frame)
            screen.resize(50, 10)
            screen.await_frame(lambda frame: re.search(r"^w0-.{47}\n", frame, re.MULTILINE))
            visitor.release()
            assert screen.wait() == 0
    *live, last = screen.frames()
    assert max(len(frame.splitlines()) for frame in live) <= 9
    assert (len(rows(last)), "succeeded" in last) == (16, True)


def test_following_the_daemon_ends_on_ctrl_c(start):
    daemon = start()
    with (
        daemon.connect() as client,
        contextlib.closing(Screen(daemon.address, "--follow", size=(80, 24))) as screen,
    ):
        screen.await_frame(lambda frame: "No work" in frame)
        client.submit(burn).result()
        screen.await_frame(lambda frame: "█" in "".join(rows(frame)))
        screen.process.send_signal(signal.SIGINT)
        assert screen.wait() == 130
    assert b"Traceback" not in screen.raw
    assert b"\x1b[?25h" in screen.raw  # The cursor is back.


def test_following_into_a_pipe_prints_plain_frames(client, gate):
    job = client.submit(gate.door.wait)
    visitor = gate.next()
    with contextlib.closing(Screen(client.address, job.id, "--follow")) as screen:
        screen.await_frame(lambda frame: "Effective parallelism" in frame)
        visitor.release()
        assert screen.wait() == 0
    assert b"\x1b" not in screen.raw
    assert b"succeeded" in screen.raw


def test_the_demo_ends_with_its_timeline():
    done = run(sys.executable, ROOT / "examples" / "demo.py", ROOT / "README.md")
    assert rows(done.stdout.partition("speed-up")[2])
