"""What users call: the client, its jobs, result queues, streams and the executor."""
