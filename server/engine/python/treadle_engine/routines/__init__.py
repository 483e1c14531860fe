"""What routines need, whether they run on fibers or on threads."""
