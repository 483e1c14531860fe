"""The options of `treadle mapreduce` that say how to read its files."""

import contextlib
import dataclasses
import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import click

from treadle._files import sources
from treadle._files.paths import expand, is_left_out

from .connecting import Command
from .exits import Exit, fail

_FORMATS: dict[str, Callable[..., sources.Files]] = {
    name: getattr(sources, name) for name in ("lines", "csv", "jsonl", "parquet")
}
_BY_ENDING = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "parquet": "parquet"}


def _listed(context: object, option: object, text: str | None) -> list[str] | None:
    return None if text is None else text.split(",")


def _typed(context: object, option: object, text: str | None) -> dict[str, type] | None:
    pairs = [each.rpartition("=") for each in _listed(context, option, text) or ()]
    if not all(column and name in sources.TYPES for column, _, name in pairs):
        raise click.BadParameter(
            f"each must be COLUMN=TYPE, with one of {', '.join(sources.TYPES)}"
        )
    return {column: sources.TYPES[name] for column, _, name in pairs} or None


def source_options(command: Command) -> Command:
    options = [
        click.option(
            "--format", type=click.Choice(list(_FORMATS)), help="By default, by the files' endings."
        ),
        click.option("--encoding", help="The files' encoding.  [default: utf-8]"),
        click.option("--errors", help="For bytes that do not decode, as in Python's open()."),
        click.option("--columns", metavar="A,B", callback=_listed, help="Read only these."),
        click.option("--types", metavar="A=int,B=float", callback=_typed, help="For CSV."),
        click.option("--delimiter", help="For CSV; \\t is a tab. By default it is found."),
        click.option("--unquoted", is_flag=True, help="For CSV in which a quote is plain text."),
        click.option("--skip-rows", type=click.IntRange(min=0), help="Lines above a CSV header."),
        click.option("--names", metavar="A,B", callback=_listed, help="For CSV with no header."),
        click.option("--header", is_flag=True, help="For a CSV header that looks like data."),
        click.option(
            "--totals", type=click.Choice(["keep", "skip"]), help="For a CSV's last row of totals."
        ),
        click.option("--with-source", is_flag=True, help="Make each item (path, line, item)."),
        click.option("--on-server", is_flag=True, help="The files are on the daemon's host."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextlib.contextmanager
def open_source(
    files: tuple[str, ...], format: str | None, **options: Any
) -> Iterator[sources.Files]:
    """A file named "-" is standard input, of which it keeps a copy meanwhile."""
    given = {name: value for name, value in options.items() if value not in (None, False)}
    if given.pop("unquoted", False):
        given["quoted"] = False
    if given.get("delimiter") == "\\t":
        given["delimiter"] = "\t"
    if "-" in files and (len(files) > 1 or options["on_server"]):
        fail(Exit.USAGE, "standard input goes with no other file, and not with --on-server")
    format = format or _format_of(
        files if "-" in files or options["on_server"] else expand(files, is_table=False)
    )
    if unfit := given.keys() - inspect.signature(_FORMATS[format]).parameters:
        fail(Exit.USAGE, f"--{min(unfit).replace('_', '-')} is not for {format}; see --format")
    if "-" not in files:
        yield _FORMATS[format](files, **given)
        return
    with tempfile.TemporaryDirectory() as folder:
        source = _FORMATS[format](path := os.path.join(folder, "stdin"), **given)
        with open(path, "wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        yield dataclasses.replace(source, label="<stdin>")


def _format_of(paths: tuple[str, ...] | list[str]) -> str:
    # A table's folder may hold files of other kinds, under names that its readers leave out.
    data = [it for it in paths if not is_left_out(os.path.basename(it), is_table=True)]
    names = [path.lower() for path in data or paths]
    plain = (name.removesuffix(".gz").removesuffix(".zst") for name in names)
    found = {_BY_ENDING.get(os.path.splitext(name)[1][1:], "lines") for name in plain}
    if len(found) > 1:
        fail(
            Exit.USAGE,
            f"the files are of several formats ({', '.join(sorted(found))}); pass --format",
        )
    return next(iter(found), "lines")
