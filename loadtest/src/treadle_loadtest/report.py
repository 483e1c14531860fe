"""What the command prints: a table for people, JSON for scripts."""

import dataclasses
import json
from collections.abc import Sequence

import click
from rich.console import Console
from rich.table import Table

from .driver import Run
from .load import Load

_PERCENTS = (50, 95, 99)


def print_table(load: Load, runs: Sequence[Run]) -> None:
    columns = [_figures(run) for run in runs]
    table = Table(box=None, pad_edge=False)
    table.add_column(overflow="fold")
    for run in runs:
        table.add_column(f"GIL {'on' if run.gil else 'off'}", justify="right", overflow="fold")
    for name in columns[0]:
        table.add_row(name, *(column[name] for column in columns))
    click.echo(f"{load}\n")
    Console().print(table)
    print_timelines(runs)


def print_timelines(runs: Sequence[Run], width: int | None = None) -> None:
    for run in runs:
        click.echo()
        run.timeline.show(width, scale=_scale(runs))


def print_json(load: Load, runs: Sequence[Run]) -> None:
    each = [
        {
            "workers": run.workers,
            "gil": run.gil,
            "right": run.tally.right,
            "wrong": run.tally.wrong,
            "failed": run.tally.failed,
            "problems": run.tally.problems,
            "elapsed_seconds": run.elapsed,
            "throughput": run.throughput,
            **{f"p{percent}_seconds": run.tally.percentile(percent) for percent in _PERCENTS},
            "parallelism": None if run.timeline.missing else run.timeline.parallelism,
            "timeline": run.timeline.draw(80, scale=_scale(runs)),
        }
        for run in runs
    ]
    click.echo(json.dumps({**dataclasses.asdict(load), "requests": load.total, "runs": each}))


def _scale(runs: Sequence[Run]) -> float:
    return max(run.timeline.seconds for run in runs)


def _figures(run: Run) -> dict[str, str]:
    tally = run.tally
    return {
        "right": f"{tally.right:,}",
        "wrong": f"{tally.wrong:,}",
        "failed": f"{tally.failed:,}",
        "elapsed": _time(run.elapsed),
        "throughput": f"{run.throughput:,.1f}/s",
        **{f"p{percent}": _time(tally.percentile(percent)) for percent in _PERCENTS},
    }


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"
