"""A run of the benchmarks fills the docs' tables, and figures of different runs never mix."""

import sys

import pytest

from loadtest.bench import __main__ as bench
from loadtest.bench import results
from loadtest.bench.figures import compared, headline, to_markdown
from loadtest.bench.results import Results

_SET_UP = """
import os, pathlib, sys
from loadtest.bench import __main__ as bench, figures, results

bench.BENCHMARKS = {{
    "broken": lambda: sys.exit("the result is wrong"),
    "size": lambda: [figures.measured("Size", "1 MB")],
    "empty": list,
    "one": lambda: [{{"Process": os.getpid()}}],
    "two": lambda: [{{"Process": os.getpid()}}],
}}
results.FILE = pathlib.Path({file!r})
"""


@pytest.fixture
def benchmarks(monkeypatch, tmp_path):
    """Gives this process and those that it starts the same small benchmarks."""
    set_up = _SET_UP.format(file=str(tmp_path / "bench.json"))
    monkeypatch.setattr(
        bench, "COMMAND", [sys.executable, "-c", f"{set_up}bench.main(sys.argv[1:])"]
    )
    monkeypatch.setattr(bench, "BENCHMARKS", {})
    monkeypatch.setattr(results, "FILE", None)
    exec(set_up, {})


def test_the_docs_show_every_benchmark_once():
    marked = results.MARKED.findall(results.PAGES[0].read_text())
    assert sorted(name for *_, names in marked for name in names.split()) == sorted(
        bench.BENCHMARKS
    )


def test_filling_replaces_the_marked_tables_and_keeps_the_text():
    rows = [*compared("Sum", 0.5, {"A": 1.25, "B": 0.00002}), headline("Sums", "A", 2.5)]
    page = "Before.\n<!-- {}: sums -->\n{}\n<!-- end -->\nAfter.\n"
    fill = Results({}, {"sums": rows}).fill

    def expected(kind, *lines):
        return page.format(kind, "\n".join(lines).replace("x |", "\N{MULTIPLICATION SIGN} |"))

    assert fill(page.format("figures", "stale")) == expected(
        "figures",
        "| Work | Treadle | Compared with | Its time | Speed |",
        "|---|--:|---|--:|--:|",
        "| Sum | 500 ms | A | 1,250 ms | 2.50x |",
        "| | | B | 20 µs | 0.00x |",
    )
    assert fill(page.format("headlines", "stale")) == expected(
        "headlines",
        "| Workload | Compared with | Treadle's speed |",
        "|---|---|--:|",
        "| Sums | A | 2.50x |",
    )


def test_rows_about_the_same_thing_are_joined():
    rows = [{"Job": "a", "Time": "1"}, {"Job": "b", "Time": "2"}, {"Job": "a", "Heap": "3"}]
    assert to_markdown(rows).splitlines()[2:] == ["| a | 1 | 3 |", "| b | 2 | |"]


def test_a_failed_benchmark_spares_the_others_and_keeps_the_docs_from_being_filled(benchmarks):
    with pytest.raises(SystemExit, match="failed: broken"):
        bench.main([])
    assert "| Size | 1 MB |" in Results.load().fill("<!-- figures: size -->\n<!-- end -->")
    with pytest.raises(LookupError, match='BENCH="broken"'):
        Results.load().fill("<!-- figures: size broken -->\n<!-- end -->")


def test_a_run_adds_only_to_figures_of_the_same_machine_and_code(benchmarks):
    bench.main(["size"])
    bench.main(["empty"])
    saved = Results.load()
    assert list(saved.rows) == ["size", "empty"]

    saved.setup["Processor"] = "another"
    saved.save()
    bench.main(["empty"])
    assert list(Results.load().rows) == ["empty"]


def test_each_benchmark_has_a_process_of_its_own(benchmarks):
    bench.main(["one", "two"])
    rows = Results.load().rows
    assert rows["one"] != rows["two"]
