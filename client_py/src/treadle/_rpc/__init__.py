"""Calls to a daemon: its methods, the two transports, and waiting out its restarts."""
