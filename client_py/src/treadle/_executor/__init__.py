"""concurrent.futures on a daemon. Engines import `tasks`, so this imports nothing."""
