"""What must be done on a worker before a job's function runs there."""

import decimal
import importlib.util
import operator
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from treadle._worker_state import initialize

_decimal_fields = operator.attrgetter("prec", "rounding", "Emin", "Emax", "capitals", "clamp")

_PLAIN_DECIMAL = (
    (28, decimal.ROUND_HALF_EVEN, -999_999, 999_999, 1, 0),
    ("DivisionByZero", "InvalidOperation", "Overflow"),
)
_PLAIN_CONTEXT = decimal.Context(traps=[getattr(decimal, name) for name in _PLAIN_DECIMAL[1]])
_PLAIN_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_PLAIN_PRINTING = {
    "edgeitems": 3,
    "floatmode": "maxprec",
    "formatter": None,
    "infstr": "inf",
    "legacy": False,
    "linewidth": 75,
    "nanstr": "nan",
    "precision": 8,
    "sign": "-",
    "suppress": False,
    "threshold": 1000,
}


def describe_decimal(context: decimal.Context) -> tuple[Any, ...] | None:
    """None if it is as in a new Python. Its flags play no part."""
    if context.traps == _PLAIN_CONTEXT.traps and _decimal_fields(context) == _PLAIN_DECIMAL[0]:
        return None
    traps = sorted(signal.__name__ for signal, is_set in context.traps.items() if is_set)
    return _decimal_fields(context), tuple(traps)


def change_environment(changes: dict[Any, Any]) -> None:
    """None removes a variable."""
    for name, value in changes.items():
        if value is None:
            os.environb.pop(os.fsencode(name), None)
        else:
            os.environb[os.fsencode(name)] = os.fsencode(value)


class Settings(NamedTuple):
    """Those of `decimal` and NumPy, which change what code computes. None stands for a default."""

    decimal: tuple[Any, ...] | None = None
    errors: dict[str, Any] | None = None
    printing: dict[str, Any] | None = None
    environment: tuple[tuple[bytes, bytes | None], ...] = ()
    """What a parent job has changed."""

    @classmethod
    def current(cls) -> "Settings":
        errors = printing = None
        if hasattr(numpy := sys.modules.get("numpy"), "get_printoptions") and numpy is not None:
            if (modes := numpy.geterr()) != _PLAIN_ERRORS:
                is_handled = not {"call", "log"}.isdisjoint(modes.values())
                errors = {**modes, "call": numpy.geterrcall() if is_handled else None}
            options = numpy.get_printoptions()
            if (known := {name: options[name] for name in _PLAIN_PRINTING}) != _PLAIN_PRINTING:
                printing = known
        return cls(describe_decimal(decimal.getcontext()), errors, printing)

    def apply(self, before: "Settings") -> None:
        """Sets what differs from `before`."""
        if self.decimal != before.decimal:
            fields, traps = self.decimal or _PLAIN_DECIMAL
            arguments: list[Any] = [*fields, [], [getattr(decimal, name) for name in traps]]
            decimal.setcontext(decimal.Context(*arguments))
        change_environment(dict(self.environment))
        if (self.errors, self.printing) == (
            before.errors,
            before.printing,
        ) or not importlib.util.find_spec("numpy"):
            return
        import numpy

        if self.errors != before.errors:
            modes: dict[str, Any] = dict(self.errors or _PLAIN_ERRORS)
            numpy.seterrcall(modes.pop("call", None))
            numpy.seterr(**modes)
        if self.printing != before.printing:
            options: dict[str, Any] = self.printing or _PLAIN_PRINTING
            numpy.set_printoptions(**options)


DEFAULTS = Settings()


class Prepared(NamedTuple):
    """It takes the place of a job's function. In one pickle, the two share their globals."""

    function: Any
    settings: Settings
    initializer: Callable[[], object] | None


def prepare(loaded: Any) -> Any:
    """Gives the function of a job."""
    if type(loaded) is not Prepared:
        return loaded
    loaded.settings.apply(DEFAULTS)
    if loaded.initializer is not None:
        initialize(loaded.initializer)
    return loaded.function
