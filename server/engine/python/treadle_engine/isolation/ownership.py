"""Who may change what the whole process has."""

from treadle_host.imports import is_importing

from ..core.scope import current_scope

OWN_PROCESS = "use a runtime, or the option isolated=True, which for a map needs concurrency=1"
"""How a job gets a process of its own."""


def owns_process() -> bool:
    """A module does while it is imported, since all the engine's jobs will share that."""
    scope = current_scope()
    return scope is None or scope._owns_process or is_importing()
