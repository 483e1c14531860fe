"""What the command prints: tables for people, JSON for scripts."""

import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone
from decimal import Decimal
from numbers import Real
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from treadle._api.timeline.timeline import Timeline
from treadle._files.output.text import to_jsonable
from treadle._files.output.values import SCALARS, Nanotime, is_array, naming_column, simplify
from treadle._status import ItemError, JobStatus
from treadle._text import printable

from .doctor.finding import Finding


def print_json(value: object) -> None:
    click.echo(json.dumps(_jsonable("value", value)))


def _jsonable(column: str, value: object) -> object:
    with naming_column(column):
        return to_jsonable(value)


def _jsonable_row(row: object) -> object:
    if isinstance(row, dict) and all(isinstance(name, str) for name in row):
        return {name: _jsonable(name, value) for name, value in row.items()}
    return _jsonable("value", row)


def _for_people(scalar: object) -> object:
    """For what JSON lacks. `json.dumps` has its own words for NaN and the infinities."""
    if isinstance(scalar, float):
        return scalar
    return str(scalar) if isinstance(scalar, Nanotime) else repr(scalar)


def _shown(column: str, value: object, as_text: Callable[[object], str]) -> str:
    """As Python prints it; but arrays and tables shorten themselves, so with those it is JSON."""
    try:
        is_shortened = _holds_array(value)
    except RecursionError:
        is_shortened = False
    if not is_shortened:
        return as_text(value)
    with naming_column(column):
        return json.dumps(to_jsonable(value, otherwise=_for_people), ensure_ascii=False)


def _holds_array(value: object) -> bool:
    if type(value) in SCALARS:
        return False
    if is_array(value):
        return True
    try:
        simple = simplify(value)
    except (TypeError, ValueError):
        return False
    members = simple.values() if isinstance(simple, dict) else simple
    return type(simple) not in SCALARS and any(map(_holds_array, members))


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=headings is not None)
    for heading in headings or ("", ""):
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1_000_000  # A pipe gets each row on one line.
    console.print(table)


def print_findings(findings: Iterable[Finding]) -> None:
    colours = {"ok": "green", "warning": "yellow", "fault": "red"}
    for each in findings:
        level = click.style(f"{each.level:<8}", fg=colours[each.level])
        click.echo(f"{level}{each.check:<9}{printable(each.detail)}")
        if each.advice:
            click.echo(" " * 17 + printable(each.advice))


def print_jobs(jobs: Iterable[JobStatus]) -> None:
    print_table(
        ("ID", "NAME", "STATE", "DONE", "QUEUE", "SUBMITTED", "TOOK"),
        (
            (
                job.id,
                job.name,
                job.state,
                _done(job),
                job.queue,
                _time(job.submitted_at),
                _took(job),
            )
            for job in jobs
        ),
    )


def print_status(job: JobStatus) -> None:
    rows = {
        "id": job.id,
        "name": job.name,
        "kind": job.kind,
        "state": job.state,
        "done": _done(job),
        "failed items": job.failed_items or None,
        "runtime": f"{job.runtime} ({job.runtime_reason})",
        "queue": job.queue,
        "priority": job.priority,
        "attempts": job.attempts,
        "deliveries": job.deliveries,
        "submitted": _time(job.submitted_at),
        "took": _took(job) or None,
        "meta": None if job.meta is None else json.dumps(job.meta, ensure_ascii=False),
        "error": job.error,
        "warning": job.warning,
    }
    print_table(None, (row for row in rows.items() if row[1] is not None))


def print_spans(timeline: Timeline) -> None:
    """Of one job's timeline, only that job's."""
    if timeline.missing is not None:
        click.echo(printable(timeline.missing), err=True)
    print_json([it._asdict() for it in timeline.spans if timeline.job_id in (None, it.job_id)])


def print_result(kind: str, result: Any, *, top: int | None, as_json: bool) -> None:
    """`top` limits a map's or a MapReduce's rows: by default to 20 in a table, and none in JSON."""
    if kind == "call" and as_json:
        return print_json(result)
    if kind == "call":
        return click.echo(printable(_shown("value", result, repr), keep="\n"))
    limit = (None if as_json else 20) if top is None else top or None
    rows = list(enumerate(result)) if kind == "map" else _ranked(result)
    if as_json and kind == "map":
        return click.echo(json.dumps(list(map(_jsonable_row, result[:limit]))))
    if as_json:
        pairs = [_jsonable_row({"key": key, "value": value}) for key, value in rows[:limit]]
        return click.echo(json.dumps(pairs))
    print_table(
        ("INDEX" if kind == "map" else "KEY", "VALUE"),
        [(_shown("key", key, str), _shown("value", value, str)) for key, value in rows[:limit]],
    )
    if limit is not None and len(rows) > limit:
        click.echo(f"{limit} of {len(rows):,} rows; --top 0 shows all", err=True)
    return None


def print_skipped(count: int, errors: Iterable[ItemError]) -> None:
    click.echo(f"{count:,} failed {'item' if count == 1 else 'items'}, such as:", err=True)
    for error in itertools.islice(errors, 5):
        kind = type(error.exception).__name__
        click.echo(printable(f"  item {error.index}: {kind}: {error.exception}"), err=True)


def _ranked(result: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """The largest numbers first; otherwise, and among equals, by key."""
    rows = sorted(result.items(), key=lambda pair: str(pair[0]))
    if all(issubclass(kind, Real | Decimal) for kind in set(map(type, result.values()))):
        # NaN is neither more nor less than a number, and would leave the others out of order.
        numbers = [pair for pair in rows if pair[1] == pair[1]]
        numbers.sort(key=lambda pair: pair[1], reverse=True)
        return numbers + [pair for pair in rows if pair[1] != pair[1]]
    return rows


def _done(job: JobStatus) -> str:
    return f"{job.done}/{'?' if job.total is None else job.total}"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _took(job: JobStatus) -> str:
    if job.started_at is None:
        return ""
    end = job.finished_at or datetime.now(timezone.utc)
    return f"{(end - job.started_at).total_seconds():.2f}s"
