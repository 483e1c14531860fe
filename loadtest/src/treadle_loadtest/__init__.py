"""The `treadle-loadtest` command."""
