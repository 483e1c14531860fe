"""The manual builds, needs no internet, and its generated reference leaves nothing out."""

import html
import importlib
import re

import pytest

import treadle
from tests.harness import ROOT, run
from treadle.v1 import service_pb2


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    done = run("mkdocs", "build", "--site-dir", site, cwd=ROOT, timeout=110)
    assert done.returncode == 0, done.stderr
    return site


def anchors(page):
    return set(re.findall(r' id="([^"]+)"', page.read_text()))


def test_a_page_loads_nothing_from_the_internet(site):
    loads = re.compile(r"<(?!a )\w+ [^>]*(?:src|href)=\"(?:https?:)?//|url\(['\"]?(?:https?:)?//")
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert files
    assert [file.name for file in files if loads.search(file.read_text())] == []


def test_no_marker_is_left_unfilled(site):
    marker = re.compile(r"<!-- (python-|grpc-api|command-help|daemon-flags)")
    assert [
        it.name for it in site.glob("reference/**/*.html") if marker.search(it.read_text())
    ] == []


@pytest.mark.parametrize("module", ["", ".aio", ".routines", ".dask", ".joblib"])
def test_the_reference_has_every_public_name(site, module):
    page = site / "reference/python" / f"{module[1:] or 'treadle'}.html"
    names = importlib.import_module(f"treadle{module}").__all__
    assert {f"treadle{module}.{name}" for name in names} <= anchors(page)


def test_the_reference_has_every_method_of_a_client_and_a_job(site):
    methods = {
        f"treadle.{kind.__name__}.{name}"
        for kind in (treadle.Client, treadle.Job)
        for name in dir(kind)
        if not name.startswith("_")
    }
    assert methods <= anchors(site / "reference/python/treadle.html")


def test_the_reference_has_every_call_and_message(site):
    names = set(service_pb2.DESCRIPTOR.services_by_name["JobService"].methods_by_name)
    for proto in (ROOT / "proto/treadle/v1").glob("*.proto"):
        module = importlib.import_module(f"treadle.v1.{proto.stem}_pb2")
        names |= {*module.DESCRIPTOR.message_types_by_name, *module.DESCRIPTOR.enum_types_by_name}
    assert {name.lower() for name in names} <= anchors(site / "reference/grpc.html")


def test_the_reference_has_a_row_for_every_flag_of_the_daemon(site):
    flags = set(re.findall(r"--[a-z-]+", run("treadled", "--help").stdout))
    rows = re.findall(r"<td><code>(--[a-z-]+)", (site / "reference/daemon.html").read_text())
    assert set(rows) == flags - {"--help", "--version"}


def test_the_reference_has_the_help_of_the_commands(site):
    page = html.unescape((site / "reference/command.html").read_text())
    for command in "cancel", "mapreduce", "timeline":
        assert run("treadle", command, "--help").stdout.strip() in page


def test_a_link_into_the_repository_leads_to_a_copy(site):
    copy = "repository/examples/join.py.txt"
    assert f'href="../{copy}"' in (site / "guides/mapreduce.html").read_text()
    assert (site / copy).read_text() == (ROOT / "examples/join.py").read_text()
