"""Code that runs inside a job, or that an engine shares with the client."""
