"""What `make package` builds works in an empty folder, with the checkout out of reach."""

import os
import shutil
import signal
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import treadle
from tests.harness import ROOT, Daemon, inside_mount, needs_namespaces, run, write_files

pytestmark = [needs_namespaces, pytest.mark.unsanitized, pytest.mark.timeout(600)]

VERSION = treadle.__version__
HIDDEN = inside_mount("-t", "tmpfs", "none", ROOT)
OUTSIDE = os.pathsep.join(it for it in os.get_exec_path() if not Path(it).is_relative_to(ROOT))
ENVIRONMENT = {**os.environ, "PATH": OUTSIDE}

WORD_COUNT = """
import operator, treadle

def words(line):
    return [(word, 1) for word in line.split()]

with treadle.local(2) as client:
    counts = client.map_reduce(treadle.lines("book.txt"), words, combine=operator.add).result()
    nested = client.submit(lambda: treadle.current().client.submit(abs, -7).result()).result()
print(sorted(counts.items()), nested)
"""


def built(pattern):
    (path,) = (ROOT / "dist").glob(pattern)
    return path


def succeed(*command, folder, prefix=HIDDEN, **options):
    done = run(*prefix, *command, cwd=folder, **{"env": ENVIRONMENT, "timeout": 1500, **options})
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def install(folder, *requirements, python="python3"):
    """Into a virtual environment of the machine's own Python, which is never activated."""
    succeed(python, "-m", "venv", "venv", folder=folder, prefix=())
    succeed("venv/bin/pip", "install", *requirements, folder=folder, prefix=())


def counts_words(folder, **options):
    write_files(folder, {"book.txt": "a b\nb\n", "count.py": WORD_COUNT})
    printed = succeed("venv/bin/python", "count.py", folder=folder, **options)
    return printed == "[('a', 1), ('b', 2)] 7\n"


def unpack(folder):
    with tarfile.open(built(f"treadle-server-{VERSION}-linux-*.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return folder / f"treadle-server-{VERSION}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("archive") / "any name, é")


@pytest.fixture
def repository(folder):
    """The URL of a repository that has the checkout's files as they are now."""
    git = ["git", f"--git-dir={folder}/repository", "-c", "user.name=test", "-c", "user.email="]
    run(*git, "init", "--bare", check=True)
    for command in (["add", "--all"], ["commit", "--message=All"]):
        run(*git, f"--work-tree={ROOT}", *command, check=True)
    return f"git+file://{folder}/repository"


def test_two_wheels_make_local_work_and_have_one_version(folder):
    install(folder, built(f"treadle-{VERSION}-*.whl"))
    write_files(folder, {"try.py": "import treadle; treadle.local()"})
    alone = run("venv/bin/python", "try.py", cwd=folder, env=ENVIRONMENT)
    assert f"treadle_server-{VERSION}-*.whl" in alone.stderr
    succeed("venv/bin/pip", "install", built("treadle_server-*.whl"), folder=folder, prefix=())
    assert list(folder.glob("venv/**/python3.14t/__pycache__/os.cpython-314.pyc"))
    assert counts_words(folder)
    for program in ("treadle", "treadled"):
        assert succeed(f"venv/bin/{program}", "--version", folder=folder).split()[1] == VERSION


@pytest.mark.slow
def test_the_wheels_install_on_each_python(folder, each_python):
    install(folder, *(ROOT / "dist").glob("*.whl"), python=each_python)
    # That Python is itself in the checkout.
    hidden = [*inside_mount("-t", "tmpfs", "none", ROOT / "build")]
    hidden += inside_mount("-t", "tmpfs", "none", ROOT / ".envs/server")
    assert counts_words(folder, prefix=hidden)


@pytest.mark.parametrize("source", ["git", pytest.param("sdist", marks=pytest.mark.slow)])
def test_the_client_installs_from_source_and_finds_the_archive(folder, server, repository, source):
    sdist = built(f"treadle-{VERSION}.tar.gz")
    install(folder, f"{repository}#subdirectory=client_py" if source == "git" else sdist)
    assert counts_words(folder, env={"PATH": f"{server}/bin:{OUTSIDE}"})


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_server_installs_from_a_git_url(folder, repository):
    parts = ("client_py", "deploy/server")
    install(folder, *(f"{repository}#subdirectory={part}" for part in parts))
    assert counts_words(folder)


def test_the_archive_needs_only_glibc_and_recalls_no_environment(server, folder):
    def use_the_library():
        import importlib, ssl, sys, zoneinfo  # noqa: E401, I001
        import numpy

        for name in ("bz2", "compression.zstd", "ctypes", "curses", "decimal", "lzma", "sqlite3"):
            importlib.import_module(name)
        facts = [numpy.linalg.det(numpy.eye(3) @ numpy.eye(3)).item(), zoneinfo.TZPATH[0]]
        facts.append(ssl.get_default_verify_paths().openssl_capath)
        with open("/proc/self/maps") as maps:
            mapped = {line.split(maxsplit=5)[-1].strip() for line in maps if ".so" in line}
        return sys.executable, sys._is_gil_enabled(), facts, mapped

    daemon = Daemon(folder / "data", program=server / "bin/treadled", prefix=HIDDEN).start()
    try:
        python, gil, facts, mapped = daemon.connect().submit(use_the_library).result()
    finally:
        assert daemon.stop() == 0
    assert (python, gil) == (str(server / "bin/python3.14t"), False)
    assert facts == [1, "/usr/share/zoneinfo", "/etc/ssl/certs"]
    foreign = {Path(it).name.partition(".")[0] for it in mapped if not it.startswith(str(server))}
    glibc = {"libc", "libm", "libmvec", "libdl", "librt", "libutil", "libpthread", "libresolv"}
    assert {name for name in foreign if not name.startswith("ld-")} <= glibc
    assert not run("grep", "-rlF", ROOT / ".envs", server).stdout


def test_the_archives_python_makes_environments_for_jobs(server, folder):
    succeed(server / "bin/python3.14t", "-m", "venv", "jobs", folder=folder)
    succeed("jobs/bin/pip", "install", "--only-binary=:all:", "xxhash", folder=folder)
    flag = f"--python={folder}/jobs/bin/python"
    daemon = Daemon(folder / "data", flag, program=server / "bin/treadled", prefix=HIDDEN).start()
    try:
        job = daemon.connect().submit(lambda: __import__("xxhash").xxh32_intdigest(b""))
        assert job.result() == 0x02CC5D05
    finally:
        assert daemon.stop() == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name)
def test_an_upgrade_keeps_the_backlog_and_its_waiting_clients(server, folder, gate, how):
    """As the operations page has it: a link is turned to the new folder, and then a restart."""
    old = shutil.copytree(server, folder / "old", copy_function=os.link)
    (folder / "current").symlink_to(old)
    daemon = Daemon(folder / "data", program=folder / "current/bin/treadled").start()
    restarted = threading.Event()

    def where(number):
        import sys

        return number, sys.prefix

    def keep_submitting(client):
        jobs = [client.submit(abs, 0)]
        while not restarted.is_set() and len(jobs) < 100_000:
            jobs.append(client.submit(abs, -len(jobs)))
        return jobs

    try:
        with daemon.connect() as client, daemon.connect() as other, ThreadPoolExecutor() as pool:
            running = [client.submit(gate.door.wait) for _ in range(client.workers)]
            for _ in running:
                gate.next()
            backlog = client.options(queue="out").submit_many(where, range(500))
            waiting = pool.submit(lambda: [job.result() for job in backlog])
            consumer = zip(backlog, other.results("out"), strict=False)
            taking = pool.submit(lambda: {job.id for _, job in consumer})
            submitting = pool.submit(keep_submitting, other)

            (folder / "current").unlink()
            (folder / "current").symlink_to(server)
            daemon.stop(how)
            shutil.rmtree(old)
            daemon.start()
            restarted.set()
            for visitor in [gate.next() for _ in running]:
                visitor.release()

            assert waiting.result() == [(number, str(server)) for number in range(500)]
            assert taking.result() == {job.id for job in backlog}
            late = submitting.result()
            assert [job.result() for job in late] == list(range(len(late)))
            assert len(list(client.statuses())) == len(running + backlog + late)
    finally:
        daemon.stop()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="there is no systemd")
def test_the_systemd_unit_is_valid_and_hardened(server, folder):
    shutil.copytree(server / "bin", folder / "opt/treadle/bin")
    unit = server / "share/treadle/treadle.service"
    analyze = [*inside_mount("--bind", folder / "opt", "/opt"), "systemd-analyze"]
    shutil.copy(unit, folder)
    checked = run(*analyze, "verify", folder / unit.name)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    rated = run(*analyze, "security", "--offline=true", "--threshold=20", folder / unit.name)
    assert rated.returncode == 0, rated.stdout
