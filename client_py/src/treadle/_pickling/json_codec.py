"""JSON: all that registered functions take and give. Errors name what was being handled."""

import json
from typing import Any

from treadle._errors import SerializationError


def dump(value: object, what: str) -> bytes:
    try:
        return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise SerializationError(f"cannot write {what} as JSON: {error}") from None


def load(data: bytes, what: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SerializationError(f"cannot load {what}: {error}") from None


def as_pairs(loaded: list[Any]) -> list[tuple[Any, Any]]:
    """A MapReduce's batch. JSON has turned its tuples into lists."""
    return [(_as_key(key), value) for key, value in loaded]


def _as_key(value: Any) -> Any:
    return tuple(map(_as_key, value)) if isinstance(value, list) else value
