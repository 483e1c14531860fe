"""Fills the Python reference from each module's `__all__`, so that no public name is left out.

`<!-- python-api: MODULE -->` becomes mkdocstrings' entry for each name.
`<!-- python-names: MODULE -->` becomes a bare list, for names that have no docstrings of ours.
"""

import importlib
import re

_MARKER = re.compile(r"<!-- python-(api|names): ([\w.]+) -->")

# Users get these from a call, so their constructors are not part of the API.
_NOT_CONSTRUCTED = {
    *("Batch", "Client", "Cluster", "Current", "Files", "Job", "Results", "Shared", "Stream"),
    *("Case", "Context", "Handle", "Receiver", "Sender", "Timeline"),
}


def on_page_markdown(markdown: str, **_: object) -> str:
    return _MARKER.sub(_expand, markdown)


def _expand(marker: re.Match[str]) -> str:
    kind, module = marker.groups()
    names = sorted(importlib.import_module(module).__all__, key=str.lower)
    if kind == "names":
        return ", ".join(f"`{name}`" for name in names)
    return "\n\n".join(_entry(module, name) for name in names)


def _entry(module: str, name: str) -> str:
    shows_constructor = name not in _NOT_CONSTRUCTED
    return f"::: {module}.{name}\n    options: {{merge_init_into_class: {shows_constructor}}}"
