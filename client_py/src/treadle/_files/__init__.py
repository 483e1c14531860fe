"""Files as a job's input, and as its output."""
