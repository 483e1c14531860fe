"""A bad line or row, among the good items of its block."""


class Unreadable:
    """The item fails with `error` when its turn comes, and so is subject to `on_error`."""

    def __init__(self, error: Exception) -> None:
        self.error = error.with_traceback(None)
