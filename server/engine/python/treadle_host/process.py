"""Gives this process a working directory or an environment that another has had."""

import os
from typing import Any


def enter_folder(path: str) -> None:
    """If it is gone, enters another that is, so that no relative path finds the wrong file."""
    try:
        os.chdir(path)
    except FileNotFoundError:
        import tempfile

        os.chdir(path := tempfile.mkdtemp())
        os.rmdir(path)


def change_environment(changes: dict[Any, Any]) -> None:
    """None removes a variable."""
    for name, value in changes.items():
        if value is None:
            os.environb.pop(os.fsencode(name), None)
        else:
            os.environb[os.fsencode(name)] = os.fsencode(value)
