"""Tells the user's own code from what is installed. Importing `treadle` imports this."""

import functools
import os
import site
import sys


def is_own(path: str | os.PathLike[str]) -> bool:
    """Whether it is in neither the standard library nor an installed package."""
    text = os.path.join(path, "")
    if not {"site-packages", "dist-packages"}.isdisjoint(text.split(os.sep)):
        return False
    return not text.startswith(_installed_folders())


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    library = os.path.dirname(os.__file__)
    # On Windows the list holds the prefix itself, and the project may well be under that.
    packages = [each for each in site.getsitepackages() if each not in site.PREFIXES]
    extensions = [each for each in sys.path if os.path.basename(each) in ("lib-dynload", "DLLs")]
    return tuple(os.path.join(each, "") for each in (library, *packages, *extensions))
