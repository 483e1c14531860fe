"""The readers of files. `reading` is the way in."""


class Unreadable:
    """A bad line or row. It fails with `error` in its turn, and so is subject to `on_error`."""

    def __init__(self, error: Exception) -> None:
        self.error = error.with_traceback(None)
