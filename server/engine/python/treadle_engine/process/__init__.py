"""What only a worker process has: an engine with one worker, which is its main thread."""
