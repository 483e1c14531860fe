"""Jobs that a daemon stores and runs."""
