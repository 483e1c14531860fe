"""The examples, and the code in the README and the docs, really run."""

import os
import re
import shutil
import sys

import pytest

from tests.harness import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def books(folder):
    (folder / "books").mkdir()
    (folder / "books" / "a.txt").write_text("the cat sat\non the mat\n")
    (folder / "books" / "b.txt").write_text("the dog\n")
    shutil.copytree(ROOT / "examples", folder / "examples")
    return folder


@pytest.mark.parametrize(
    ("page", "language", "program"),
    [
        pytest.param(page, language, program, id=f"{page.name}-{language}")
        for page in PAGES
        for language, program in (("python", [sys.executable]), ("bash", ["bash", "-eu"]))
        if blocks(page, language)
    ],
)
def test_a_pages_code_runs_from_top_to_bottom(books, page, language, program):
    """Blocks marked `sh` are not run: they build, or need a machine of their own."""
    (books / "page").write_text("\n".join(blocks(page, language)))
    done = run(*program, "page", cwd=books)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_every_flag_is_documented():
    flags = set(re.findall(r"--[a-z-]+", run("treadled", "--help").stdout)) - {
        "--help",
        "--version",
    }
    assert flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs" / "daemon.md").read_text()))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["word_count.py", "books"], "3  'the'"),
        (["inverted_index.py", "Dog", "books/a.txt", "books/b.txt"], "is in:\n  {}/books/b.txt\n"),
        (["demo.py", "books"], "8 words, 6 different ones"),
    ],
)
def test_an_example(books, command, expected):
    done = run(sys.executable, f"examples/{command[0]}", *command[1:], cwd=books)
    assert expected.format(books) in done.stdout


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_client_installs_and_reads_results_on_python_3_10(client, folder):
    """It installs from the package registries."""
    (folder / "deploy" / "environments").mkdir(parents=True)
    (folder / "deploy" / "environments" / "old.yaml").write_text(
        "dependencies:\n  - python=3.10\n  - pip\n"
    )
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    patient = {"check": True, "timeout": 300}
    run(
        folder / "scripts" / "create-env",
        "old",
        folder / "env",
        env={**os.environ, "INSTALLER": "rattler"},
        **patient,
    )
    run(
        folder / "env/bin/python",
        "-m",
        "pip",
        "install",
        "--only-binary=:all:",
        ROOT / "client_py",
        **patient,
    )

    old = [folder / "env/bin/treadle"]
    job = client.map_reduce("aab", lambda c: [(c, 1)], combine=max)
    assert '"key": "b"' in run(*old, "result", job.id, "--json", "--address", client.address).stdout
    failed = run(*old, "result", client.submit(lambda: 1 / 0).id, "--address", client.address)
    assert "ZeroDivisionError: division by zero" in failed.stderr
    refused = run(*old, "mapreduce", ROOT / "examples/word_count.py", ROOT / "README.md")
    assert re.search(r"Python 3\.10.*Python 3\.14", refused.stderr)
