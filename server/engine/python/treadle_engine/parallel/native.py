"""What server/engine/asyncio/ defines."""

from _treadle_engine import asyncio as _native

Future, Handle, Loop, Task = _native.Future, _native.Handle, _native.Loop, _native.Task
set_kinds = _native.set_kinds
