"""The job's side of a stream. A stream's end pickles as a call of one of these functions."""

from typing import NamedTuple


class Ticket(NamedTuple):
    """What a job needs to join a stream."""

    stream_id: str
    capacity: int
    python_version: str
    """The client's."""


def make_sender(ticket: Ticket) -> object:
    from .forwarding import Outgoing  # Only a job needs routines.

    return Outgoing(*ticket).sender()


def make_receiver(ticket: Ticket) -> object:
    from .forwarding import Incoming

    return Incoming(*ticket).chan.receiver()
