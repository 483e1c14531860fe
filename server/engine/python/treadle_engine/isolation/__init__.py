"""Gives each worker of a job its own copy of what Python keeps for the whole process.

The copies are in `treadle._worker_state.STATE`. What has no such copy cannot be changed by a job
that shares its process.
"""
