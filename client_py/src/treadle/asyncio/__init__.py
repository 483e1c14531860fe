"""asyncio's API for the code of a job, with tasks that are stepped on all workers at once."""

from typing import TYPE_CHECKING

from . import compat as compat

if TYPE_CHECKING:
    from asyncio import *  # noqa: F403
else:
    from . import _names

    vars().update(_names.all_names())
    __all__ = list(_names.PARALLEL + _names.SHARED)
    __getattr__ = _names.refuse_name
