"""What type checkers and editors make of the public names."""

import dataclasses
import json
import re
import sys
from pathlib import Path

import griffe
import pytest

import treadle
from tests.harness import run
from treadle._backends.options import JobOptions

USES = Path(__file__).with_name("typed_uses.py")
PUBLIC = ["treadle", "treadle.aio", "treadle.dask", "treadle.joblib", "treadle.routines"]


def mypy_errors(folder):
    flags = ["--strict", "--config-file=", "--output=json", f"--cache-dir={folder}"]
    done = run("mypy", *flags, USES, cwd=folder)
    found = (json.loads(line) for line in done.stdout.splitlines() if line)
    return {it["line"]: it["message"] for it in found if it["severity"] == "error"}


def pyright_errors(folder):
    done = run("pyright", "--outputjson", "--pythonpath", sys.executable, USES, cwd=folder)
    found = json.loads(done.stdout)["generalDiagnostics"]
    return {it["range"]["start"]["line"] + 1: it["message"] for it in found}


@pytest.mark.parametrize("errors_in", [mypy_errors, pyright_errors])
def test_a_type_checker_reports_the_wrong_uses_and_no_other(errors_in, folder):
    lines = enumerate(USES.read_text().splitlines(), 1)
    marked = {number for number, line in lines if line.endswith("# error")}
    errors = errors_in(folder)
    assert {line: errors[line] for line in errors.keys() - marked} == {}
    assert marked - errors.keys() == set()


@pytest.fixture(scope="module")
def package():
    return griffe.load("treadle", search_paths=[Path(treadle.__file__).parent.parent])


@pytest.mark.parametrize("module", PUBLIC)
def test_each_public_name_has_a_docstring(package, module):
    module = package.modules_collection[module]
    names = [module[name] for name in module.exports if not name.startswith("_")]
    # The fields of these are arguments, and methods that joblib calls.
    classes = [it for it in names if it.is_class and it.name not in ("Files", "TreadleBackend")]
    members = [it for each in classes for name, it in each.all_members.items() if name[0] != "_"]
    assert names
    assert [it.path for it in names + members if not it.docstring] == []


def test_each_option_has_a_default_that_its_docstring_gives(package):
    defaults = dataclasses.asdict(JobOptions())
    for name in treadle.Options.__annotations__:
        stated = re.search(r"Default: (.*)\.$", package["Options"][name].docstring.value)[1]
        assert defaults[name] is None or stated.replace('"', "'") == repr(defaults[name]), name


def test_the_generic_classes_take_a_type_when_they_run(client):
    job: treadle.Job[int] = client.submit(abs, client.put(-1).ref)
    assert job.result() == 1
    for generic in (treadle.Job, treadle.aio.Job, treadle.Shared, treadle.Files):
        assert generic[int].__origin__ is generic
