"""The same two transports, for a caller that waits on an event loop."""
