"""`make lint` checks new JavaScript, and passes over the files that are older than that check."""

import re
import shutil

import pytest

from tests.harness import ROOT, run, write_files

GOOD = "export function twice(n) {\n  return 2 * n;\n}\n"


@pytest.fixture
def lint(folder):
    """Checks a copy of the dashboard with these files added."""
    for name in "server/web/assets", "scripts":
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "biome.jsonc", folder)
    (folder / ".envs").symlink_to(ROOT / ".envs")

    def lint(files):
        write_files(folder, files)
        return run(folder / "scripts/lint-javascript")

    return lint


def test_a_good_file_passes_beside_the_old_ones(lint):
    done = lint({"server/web/assets/new.js": GOOD})
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["server/web/assets/new.js", "examples/api.js"])
@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("2 * m", "noUndeclaredVariables"),
        ("2", "noUnusedFunctionParameters"),
        ("n == 2", "noDoubleEquals"),
        ("2*n", "format"),
    ],
)
def test_a_new_file_with_a_mistake_fails(lint, name, mistake, complaint):
    done = lint({name: GOOD.replace("2 * n", mistake)})
    assert done.returncode != 0
    assert re.search(f"{name}.*{complaint}", done.stderr)


def test_no_exclusion_outlives_its_file():
    """Or a new file with that name would go unchecked."""
    excluded = re.findall(r'"!([^!"]+)"', (ROOT / "biome.jsonc").read_text())
    assert excluded
    assert [name for name in excluded if not (ROOT / name).is_file()] == []
