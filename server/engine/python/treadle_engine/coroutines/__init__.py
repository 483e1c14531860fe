"""Runs the coroutine of a call, or of an item, on a standard event loop of its own."""

from .main import await_here, run_coroutine

__all__ = ["await_here", "run_coroutine"]
