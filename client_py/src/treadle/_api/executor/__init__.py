"""concurrent.futures on a daemon."""
