"""What server/engine/parallel/ defines."""

import sys

_native = sys.modules["treadle_engine._native"].parallel
Future, Handle, Loop, Task = _native.Future, _native.Handle, _native.Loop, _native.Task
set_kinds = _native.set_kinds
