"""What server/engine/mapreduce/ leaves to Python."""
