"""What Python keeps for a whole process, such as the folder, environment and stdout."""

import contextlib
import io
import multiprocessing
import operator
import os
import subprocess
import sys
import time

import pytest

import treadle
from tests.engine.isolation.paths import every_path, run


@every_path
def test_a_relative_path_is_in_the_callers_folder(client, path, folder, monkeypatch):
    def read(name):
        with open(name) as file:
            return file.read()

    for name in ("a", "b"):
        (folder / name).mkdir()
        (folder / name / "which").write_text(name)
        monkeypatch.chdir(folder / name)
        assert run(client, path, read, ["which"] * 4) == [name] * 4


def test_a_kept_job_runs_in_its_callers_folder_after_a_restart(folder, monkeypatch):
    for name in ("a", "b", "gone"):
        (folder / name).mkdir()
    monkeypatch.chdir(folder / "a")
    with treadle.local(1, folder / "data") as client:
        client.pause("default")
        kept = client.submit(os.getcwd).id
        monkeypatch.chdir(folder / "gone")
        homeless = client.submit(lambda: open("file", "w").close()).id
    monkeypatch.chdir(folder / "b")
    (folder / "gone").rmdir()
    with treadle.local(1, folder / "data") as client:
        client.resume("default")
        assert client.job(kept).result() == str(folder / "a")
        with pytest.raises(FileNotFoundError):
            client.job(homeless).result()


def test_a_stream_that_wraps_stdout_reaches_the_log(client):
    class Loud:
        def __init__(self, inner):
            self.write = lambda text: inner.write(text.upper())

    def job():
        sys.stdout = Loud(sys.stdout)
        print("quiet")

    for function, log in [(job, "QUIET\n"), (lambda: print("quiet"), "quiet\n")]:
        submitted = client.submit(function)
        submitted.result()
        assert submitted.logs() == log


@pytest.mark.unsanitized
def test_child_processes_get_their_jobs_environment(client):
    from os import environ

    def children(value):
        if value:
            environ["TREADLETEST"] = value
            del environ["PATH"]
        script = 'printf %s "$TREADLETEST"'
        seen = [
            subprocess.check_output(["/bin/sh", "-c", script], close_fds=close, text=True)
            for close in (True, False)
        ]
        seen.append(value * (os.system(f'test "$TREADLETEST" = "{value}"') == 0))
        for method in ("forkserver", "spawn", "fork"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                seen.append(pool.apply(os.getenv, ["TREADLETEST", ""]))
        return seen, "PATH" in dict(os.environ)

    assert client.submit(children, "own").result() == (["own"] * 6, False)
    assert client.submit(children, "").result() == ([""] * 6, True)


def change_folder(path):
    os.chdir(path)
    return os.getcwd()


def change_zone(name):
    os.environ["TZ"] = name
    time.tzset()
    return time.strftime("%Z", time.localtime(0))


@pytest.mark.parametrize(
    ("change", "argument", "value", "look"),
    [(change_folder, "/", "/", os.getcwd), (change_zone, "ABC0", "ABC", lambda: time.tzname)],
)
def test_what_threads_cannot_have_alone_needs_a_process(client, change, argument, value, look):
    runtime, isolated = client.options(runtime="plain"), client.options(isolated=True)
    before = client.submit(look).result()
    for job in (client.submit(change, argument), isolated.map(change, [argument] * 2)):
        with pytest.raises(treadle.TreadleError, match=r"use a runtime, or .*isolated=True"):
            job.result()
    assert isolated.submit(change, argument).result() == value
    assert isolated.options(concurrency=1).map(change, [argument] * 2).result() == [value] * 2
    assert runtime.map(change, [argument] * 8).result() == [value] * 8
    assert client.submit(look).result() == before
    assert runtime.map(lambda _: look(), range(8)).result() == [before] * 8
    assert client.submit(change_folder, ".").result() == os.getcwd()


@pytest.mark.parametrize("path", ["calls", "lane", "runtime"])
def test_a_folder_that_takes_anothers_name_is_the_one_that_jobs_get(
    client, path, folder, monkeypatch
):
    for turn in ("first", "second"):
        (folder / "work").mkdir()
        (folder / "work" / turn).touch()
        monkeypatch.chdir(folder / "work")
        assert run(client, path, os.listdir, ["."] * 2) == [[turn]] * 2
        (folder / "work").rename(folder / turn)


def test_what_outlasts_a_job_keeps_nothing_of_its_environment(client, folder):
    def job(value):
        import tempfile
        from concurrent.futures import ThreadPoolExecutor

        if value:
            os.environ["TMPDIR"] = value
        pool = vars(operator).setdefault("pool", ThreadPoolExecutor(1))
        child = treadle.current().client.submit(os.getenv, "TMPDIR")
        seen = pool.submit(os.getenv, "TMPDIR").result(), child.result(), tempfile.gettempdir()
        return [each == str(folder) for each in seen]

    assert client.submit(job, str(folder)).result() == [True] * 3
    assert client.submit(job, None).result() == [False] * 3


def test_a_patch_of_stdout_inside_a_redirection_gives_that_back(client):
    def job():
        from unittest import mock

        with contextlib.redirect_stdout(io.StringIO()) as output:
            print("a")
            with mock.patch("sys.stdout"):
                print("b")
            print("c")
        return output.getvalue()

    assert client.submit(job).result() == "a\nc\n"


def test_a_jobs_umask_reaches_no_other_and_is_never_ignored(client, folder):
    def read_mask():
        os.umask(mask := os.umask(0))
        (folder / "plain").touch()
        return mask

    def make_private():
        os.umask(0o077)
        (folder / "private").touch()
        return (folder / "private").stat().st_mode & 0o777

    before = client.submit(read_mask).result()
    with pytest.raises(treadle.TreadleError, match=r"umask.*isolated=True"):
        client.submit(make_private).result()
    assert not (folder / "private").exists()
    assert client.submit(read_mask).result() == before
    assert client.options(isolated=True).submit(make_private).result() == 0o600


@pytest.mark.parametrize("path", ["calls", "map", "lane", "executor"])
def test_a_worker_that_puts_the_recursion_limit_back_leaves_the_others_theirs(client, path):
    def descend(depth):
        return descend(depth - 1) + 1 if depth else time.sleep(0.001) or 0

    def deep(depth):
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(5000)
        try:
            time.sleep(0.001)
            return before, descend(depth)
        finally:
            sys.setrecursionlimit(before)

    assert run(client, path, deep, [3000] * 40) == [(1000, 3000)] * 40
