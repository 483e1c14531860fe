"""A function as it travels to another version of Python."""

from typing import NamedTuple


class Source(NamedTuple):
    """One `def` or lambda, and what else decides how it compiles."""

    filename: str
    first_line: int
    text: str
    """Its whole lines, without decorators."""
    first_column: int
    end_column: int
    """Both in bytes of UTF-8."""
    is_lambda: bool
    free_names: tuple[str, ...]
    class_name: str
    """Of the innermost class around it, if any: private names and super() depend on that."""
    future_flags: int
    imported_names: tuple[str, ...]
    """Globals that the compiler took for modules."""
