"""Calls that go straight to an engine, through shared memory."""
