"""Bodies for routines."""

from treadle.routines import (
    Chan,
    WaitGroup,
    go,
)


def park(count):
    """Returns once that many routines wait on the channel that it gives."""
    chan, started = Chan(), WaitGroup(count)

    def wait():
        started.done()
        for _ in chan:
            pass

    for _ in range(count):
        go(wait)
    started.wait()
    return chan
