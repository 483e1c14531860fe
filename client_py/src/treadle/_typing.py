"""Types that the public signatures share."""

import os
from typing import TYPE_CHECKING, Any

StrPath = str | os.PathLike[str]

# That of the public generic classes, with which a bare `Job` is a `Job[Any]`.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T_co = TypeVar("T_co", covariant=True, default=Any)
else:
    from typing import TypeVar

    T_co = TypeVar("T_co", covariant=True)  # A default needs Python 3.13.
