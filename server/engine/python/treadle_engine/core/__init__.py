"""What every job has: its scope, its resources, and a client for nested jobs."""
