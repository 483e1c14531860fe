"""What a Python needs to run jobs, beside the engine's extension."""
