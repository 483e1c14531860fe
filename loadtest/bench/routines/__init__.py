"""Routines against runloom, threads and asyncio, with Go as the limit.

`compare` runs on the client. Each `on_*` file has the cases for one runtime, under the same names.
"""
