"""The engine's binding of server/concurrent/; or, in any other Python, names that refuse."""

import sys
from types import GenericAlias
from typing import NoReturn

from treadle._errors import TreadleError

_engine = sys.modules.get("_treadle_engine")
IN_ENGINE = _engine is not None
HAS_FIBERS = hasattr(_engine, "asyncio")  # Only the free-threaded extension has that part.


def refuse(*_args: object, **_kwargs: object) -> NoReturn:
    raise TreadleError(
        "treadle.routines belongs in a job: use it in a function that you submit, "
        "or in a script that you start with `treadle run`"
    )


class _Absent:
    __slots__ = ()
    __new__ = refuse
    __class_getitem__ = classmethod(GenericAlias)


if _engine is not None:
    vars().update({k: v for k, v in vars(_engine.routines).items() if not k.startswith("_")})
else:
    Chan = Context = ErrGroup = Handle = Mutex = Timer = WaitGroup = _Absent
    select = spawn = refuse
