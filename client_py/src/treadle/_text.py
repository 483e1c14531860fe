"""Keeps other people's text from acting on a terminal."""


def printable(text: str, keep: str = "") -> str:
    """Writes what is not printable, but for the characters in `keep`, as its escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
