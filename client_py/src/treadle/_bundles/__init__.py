"""The user's project: the modules that travel with jobs, and the packages that do not."""
