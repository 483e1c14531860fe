"""Bodies for routines."""


def fail(message):
    raise ValueError(message)
