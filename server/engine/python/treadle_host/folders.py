"""Gives this process a working directory that another has had."""

import os


def enter_folder(path: str) -> None:
    """If it is gone, enters another that is, so that no relative path finds the wrong file."""
    try:
        os.chdir(path)
    except FileNotFoundError:
        import tempfile

        os.chdir(path := tempfile.mkdtemp())
        os.rmdir(path)
