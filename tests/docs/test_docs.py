"""The examples, and the code in the README and the docs, really run."""

import re
import shutil
import sys

import pytest

from tests.harness import ROOT, run
from tests.harness.pages import blocks

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
# test_tutorial.py runs the first. The second needs the cluster of tests/client/dask.
RUN_ELSEWHERE = {"tutorial.md", "cluster.md"}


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
        if blocks(page, language) and page.name not in RUN_ELSEWHERE
    ],
)
def test_a_pages_code_runs_from_top_to_bottom(books, page, language, program):
    """Blocks marked `py` or `sh` are not run: they are fragments, or need more than a checkout."""
    (books / "page").write_text("\n".join(blocks(page, language)))
    done = run(*program, "page", cwd=books)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_on_a_code_host(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_the_readmes_figures_are_those_of_the_benchmarks():
    def figures(page):
        return set(re.findall(r"[\d.]+\N{MULTIPLICATION SIGN} ?\|", page.read_text()))

    assert set() < figures(ROOT / "README.md") <= figures(ROOT / "docs/benchmarks.md")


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
