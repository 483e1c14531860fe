"""Channels between a client and a job, which the daemon relays."""
