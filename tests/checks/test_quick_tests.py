"""tests/quick.txt lists what `make check` runs: quick, broad tests from each folder."""

from tests.harness import ROOT


def test_the_list_reaches_every_folder():
    listed = [
        ROOT / line.partition("::")[0] for line in (ROOT / "tests/quick.txt").read_text().split()
    ]
    reached = {path if path.is_dir() else path.parent for path in listed}
    folders = {path.parent for path in (ROOT / "tests").rglob("test_*.py")}
    assert folders - reached == set()
