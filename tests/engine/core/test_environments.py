"""Where third-party packages come from: the engine's Python, or the user's own."""

import gzip
import re
import sys

import pytest

import treadle
from tests.harness import ROOT, older_python, run, write_files

FREE_THREADED = ROOT / ".envs/server/bin/python3.14t"


def distribution(version):
    return {
        "gadgets/__init__.py": f"class Gadget:\n    version = {version!r}",
        f"gadget_kit-{version}.dist-info/METADATA": f"Name: gadget-kit\nVersion: {version}\n",
        f"gadget_kit-{version}.dist-info/RECORD": "gadgets/__init__.py,,\n",
    }


@pytest.fixture
def own_python(folder):
    """A virtual environment with one package, and nothing of Treadle's."""
    run(FREE_THREADED, "-m", "venv", "--without-pip", folder / "venv", check=True)
    write_files(folder / "venv/lib/python3.14t/site-packages", distribution("2.0"))
    return folder / "venv/bin/python"


@pytest.mark.unsanitized
def test_a_runtime_reads_gzip_with_nothing_installed(start, own_python, folder):
    (folder / "a.gz").write_bytes(gzip.compress(b"a\nbc\n"))
    daemon = start(f"--python={own_python}", f"--runtime=plain={own_python}")
    with daemon.connect() as client:
        job = client.options(runtime="plain").map(len, treadle.lines(folder / "a.gz"))
        assert job.result() == [1, 2]


@pytest.mark.unsanitized
def test_the_engine_runs_in_the_users_own_environment(start, own_python):
    def look():
        import multiprocessing

        import gadgets

        with multiprocessing.Pool(1) as pool:
            squares = pool.map(lambda x: x * x, [3])
        return gadgets.Gadget.version, sys.executable, sys._is_gil_enabled(), squares

    with start(f"--python={own_python}").connect() as client:
        assert client.submit(look).result() == ("2.0", str(own_python), False, [9])
        assert client.map_reduce(
            list("aab"), lambda c: [(c, 1)], reduce=lambda _, ones: sum(ones)
        ).result() == {"a": 2, "b": 1}
        with pytest.raises(ModuleNotFoundError) as caught:
            client.submit(__import__, "numpy.linalg").result()
        assert caught.value.name == "numpy"
        assert "No module named 'numpy'" in str(caught.value)
        assert f"`{own_python} -m pip install`" in str(caught.value)


def test_a_package_that_a_pickle_needs_is_named_with_where_to_install_it(script):
    source = """
        import rich.text
        try:
            client.options(runtime="threads").submit(len, rich.text.Text("a")).result()
        except treadle.SerializationError as error:
            print(error)
    """
    shown = script(source, python=older_python("3.10"))
    assert shown.startswith(
        "cannot load the arguments: ModuleNotFoundError: No module named 'rich'"
    )
    assert "/server/bin/python3.14t -m pip install`" in shown


@pytest.mark.unsanitized
@pytest.mark.parametrize(("version", "warnings"), [("1.0", 1), ("2.0", 0)])
def test_a_package_of_another_version_gives_one_warning(
    start, script, folder, own_python, version, warnings
):
    write_files(folder / "site-packages", distribution(version))
    source = """
        import sys, warnings
        sys.path.append("site-packages")
        import gadgets
        client = client.options(runtime="threads")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            client.submit(int).result()
            assert not caught
            for _ in range(3):
                assert client.submit(getattr, gadgets.Gadget(), "version").result() == "2.0"
        for warning in caught:
            print(warning.filename == __file__, warning.message)
    """
    shown = script(source, address=start(f"--python={own_python}").address).splitlines()
    assert [line.partition(";")[0] for line in shown] == [
        "True gadget-kit is 1.0 here, but 2.0 in the engine"
    ] * warnings


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--python=/nowhere/python"], "--python /nowhere/python cannot run jobs: .*No such file"),
        (
            [f"--python={sys.executable}"],
            r"it is Python 3\.14\.\d+, and the engine needs free-threaded",
        ),
        ([f"--python={older_python('3.10')}"], r"it is Python 3\.10\.\d+, and the engine needs"),
        (["--python=true"], "--python true cannot run jobs: it exited with status 0"),
        (
            ["--runtime=a=/nowhere/python"],
            "--runtime a=/nowhere/python cannot run jobs: .*No such file",
        ),
        (["--runtime=a=false"], "--runtime a=false cannot run jobs: .*exited with status 1"),
        (["--runtime=python3"], "is not NAME=PYTHON"),
        (["--runtime==python3"], "is not NAME=PYTHON"),
        (["--runtime=a=x", "--runtime=a=y"], "'a' is named twice"),
    ],
)
def test_a_wrong_python_is_refused_at_start(folder, flags, complaint):
    done = run("treadled", f"--data-dir={folder}/data", "--log-level=off", *flags)
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert re.fullmatch(f"treadled: .*{complaint}.*\n", done.stderr)


def test_an_early_patch_release_is_refused_at_start(folder, own_python):
    pretence = {"early.pth": "import sys; sys.version_info = (3, 14, 3)"}
    write_files(folder / "venv/lib/python3.14t/site-packages", pretence)
    done = run("treadled", f"--data-dir={folder}/data", f"--python={own_python}")
    assert done.returncode != 0
    assert "the engine needs 3.14.4 or later" in done.stderr
