"""Fills the reference of `treadle` and `treadled` from their --help. Both must be on PATH."""

import html
import re
import subprocess
from collections.abc import Iterator

# Their --help shows what they come to on this machine.
_DEFAULTS_THAT_VARY = {"--workers", "--memory-limit"}
_FLAG = re.compile(
    r"^ {10}(?P<name>--[\w-]+)(?P<usage>.*)\n(?P<meaning>(?: {30}.*\n)+)", re.MULTILINE
)


def on_page_markdown(markdown: str, **_: object) -> str:
    for marker, sections in (("command-help", _commands), ("daemon-flags", _flag_groups)):
        if (comment := f"<!-- {marker} -->") in markdown:
            markdown = markdown.replace(comment, "\n\n".join(sections()))
    return markdown


def _help(*command: str) -> str:
    return subprocess.check_output([*command, "--help"], text=True)


def _commands() -> Iterator[str]:
    listing = _help("treadle").partition("\nCommands:\n")[2]
    for name in re.findall(r"^  (\w+)", listing, re.MULTILINE):
        yield f"### `treadle {name}`\n\n```\n{_help('treadle', name)}```"


def _flag_groups() -> Iterator[str]:
    for group in _help("treadled").split("\n\n"):
        if rows := [_flag_row(**flag.groupdict()) for flag in _FLAG.finditer(f"{group}\n")]:
            title = group.strip().partition(":\n")[0].replace("OPTIONS", "General")
            yield "\n".join([f"### {title}\n\n| Flag | Default | Meaning |\n|---|---|---|", *rows])


def _flag_row(name: str, usage: str, meaning: str) -> str:
    """`usage` is like " N [8] (Env:TREADLE_MAX_ENGINES) Needs: --other"."""
    argument = re.split(r"\[|\(Env| \.\.\. |REQUIRED|Needs:|Excludes:", usage)[0].rstrip()
    given = re.search(r"\[(.*)\]", usage)
    default = given[1] if given else "Required" if "REQUIRED" in usage else ""
    if name in _DEFAULTS_THAT_VARY:
        default = "Depends on the machine"
    relations = re.findall(r"(Needs|Excludes): (--[\w-]+)", usage)
    sentences = [*html.escape(meaning).split(), *(f"{verb} `{it}`." for verb, it in relations)]
    return f"| `{name}{argument}` | {default} | {' '.join(sentences)} |"
