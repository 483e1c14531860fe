"""Makes the standard library's blocking calls park a routine, rather than hold its thread.

Importing this does it, for good. Code outside routines runs the built-in functions as before.
"""

from . import names, readiness, sockets, threads, tls

__all__ = ["names", "readiness", "sockets", "threads", "tls"]
