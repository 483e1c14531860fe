"""What server/engine/fibers/ leaves to Python."""
