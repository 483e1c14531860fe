"""The job's side of a stream."""
