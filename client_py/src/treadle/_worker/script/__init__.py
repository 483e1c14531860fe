"""The job of `treadle run`. It takes over its process, so it needs an isolated engine."""
