"""How a timeline is drawn in a terminal."""

import itertools

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import treadle
from tests.client.cli.drawings import rows
from treadle import Span, Timeline

GLYPHS = {"running": "█", "waiting": "░", "blocked": "▒", "io_wait": "·"}


def made_of(*workers, **fields):
    """Each worker is a list of (state, seconds), or (state, seconds, job)."""
    spans = []
    for worker, stretches in enumerate(workers):
        start = 0
        for state, seconds, *job in stretches:
            job_id = None if state == "waiting" else next(iter(job), "a")
            cpu = seconds * (state == "running")
            spans.append(
                Span(worker, state, start, start + seconds, job_id, *[None] * 3, cpu, False)
            )
            start += seconds
    end = max(span.end for span in spans)
    return Timeline(**{"title": "t", "workers": len(workers), "end": end, "spans": spans, **fields})


stretches = st.lists(
    st.tuples(st.sampled_from(list(GLYPHS)), st.floats(1e-4, 10)), min_size=1, max_size=12
)


@given(
    st.lists(stretches, min_size=1, max_size=12),
    st.integers(1, 200),
    st.none() | st.integers(1, 30),
    st.text(max_size=80),
    st.none() | st.floats(0, 1e6),
)
def test_a_drawing_always_fits(workers, width, height, words, scale):
    profile = treadle.Profile(1, 1, 1, {}, {}, [treadle.Diagnosis("gil", words, words)], True)
    text = made_of(*workers, title=words, profile=profile).draw(width, height=height, scale=scale)
    lines = text.split("\n")
    assert max(map(cell_len, lines)) <= width
    assert len(lines) <= (height or len(lines))
    assert all(line.isprintable() for line in lines)


@given(stretches, st.integers(1, 60), st.integers(12, 200))
def test_every_part_of_a_row_has_each_glyph_in_its_share_of_the_time(pattern, repeats, width):
    timeline = made_of(pattern * repeats)
    (row,) = rows(timeline.draw(width))
    per_cell = timeline.seconds / len(row)
    for (state, glyph), cells in itertools.product(GLYPHS.items(), (len(row) // 3, len(row))):
        end = cells * per_cell
        spent = sum(
            max(min(it.end, end) - it.start, 0) for it in timeline.spans if it.state == state
        )
        assert abs(row[:cells].count(glyph) - spent / per_cell) <= 2


def test_a_drawing():
    first = [("running", 0.32), ("io_wait", 0.08)]
    second = [("blocked", 0.08), ("running", 0.08), ("running", 0.08, "b"), ("waiting", 0.16)]
    assert made_of(first, second, job_id="a").draw(48).splitlines() == [
        "t",
        "w0 ████████████████████████████████········  80%",
        "w1 ▒▒▒▒▒▒▒▒████████oooooooo░░░░░░░░░░░░░░░░  20%",
        "   ┬─────────┬─────────┬─────────┬─────────  CPU",
        "   0         100 ms    200 ms    300 ms",
        "█ running 50%  ░ waiting 20%  ▒ blocked 10%",
        "· io_wait 10%  o other jobs 10%",
        "Effective parallelism 1.00:",
        "400 ms of CPU in 400 ms",
    ]


def test_fine_alternation_does_not_look_solid():
    (row,) = rows(made_of([("running", 0.0055), ("blocked", 0.0045)] * 2000).draw(108))
    assert (row.count("█"), row.count("▒")) == (55, 45)
    assert "███" not in row


def test_work_much_briefer_than_a_cell_still_shows():
    (row,) = rows(made_of([("waiting", 5), ("running", 0.001), ("waiting", 4)]).draw(18))
    assert row == "░░░░░█░░░░"


def test_bars_that_overlap_on_one_core_are_not_called_parallel():
    both = made_of([("running", 1)], [("running", 1)])
    shared = made_of(
        [("running", 1)], [("running", 1)], spans=[s._replace(cpu=0.5) for s in both.spans]
    )
    assert (both.parallelism, shared.parallelism) == (2, 1)
    assert shared.draw(80).count("█  50%") == 2


def test_workers_share_rows_when_the_height_is_short():
    text = made_of(*[[("running", 1)], [("blocked", 1)]] * 32).draw(72, height=13)
    assert [(row.count("█"), row.count("▒")) for row in rows(text)] == [(30, 30)] * 8
    assert "w56-63" in text


def test_a_scale_leaves_the_rest_of_the_row_blank():
    assert "w0 █████      100%" in made_of([("running", 1)]).draw(18, scale=2)
